// An app that shows Hexloom's devices. With a phone attached:
//
//   gradle installDebug -Phexloom=/PATH/TO/hexloom-VERSION.aar -Pggml=/PATH/TO/llama.cpp/ggml

plugins {
    id("com.android.application") version "8.7.3"
}

android {
    namespace = "hexloom.example"
    compileSdk = 35
    ndkVersion = "29.0.14206865" // no older than the one that built the AAR

    defaultConfig {
        minSdk = 24
        targetSdk = 35
        ndk.abiFilters += "arm64-v8a"
        externalNativeBuild.cmake.arguments += "-DGGML_SOURCE=${providers.gradleProperty("ggml").get()}"
    }

    externalNativeBuild.cmake.path = file("src/main/cpp/CMakeLists.txt")
    buildFeatures.prefab = true

    packaging.jniLibs {
        // The NPU's loader needs real files, with the bytes that were tested.
        useLegacyPackaging = true
        keepDebugSymbols += "**/libhexloom_*_skel.so"
    }
}

dependencies {
    implementation(files(providers.gradleProperty("hexloom").get()))
}
