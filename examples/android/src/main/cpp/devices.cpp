// After hexloom_register, llama.cpp and whisper.cpp use these devices for the models that they
// load.

#include <jni.h>

#include <string>

#include "ggml-backend.h"
#include "hexloom.h"

extern "C" JNIEXPORT jstring JNICALL Java_hexloom_example_MainActivity_devices(JNIEnv* java,
                                                                               jclass) {
    if (const char* failure = hexloom_register()) {
        return java->NewStringUTF(failure);
    }
    ggml_backend_reg_t registry = ggml_backend_reg_by_name("Hexloom");
    std::string list;
    for (size_t i = 0; i < ggml_backend_reg_dev_count(registry); ++i) {
        ggml_backend_dev_t device = ggml_backend_reg_dev_get(registry, i);
        list += std::string(ggml_backend_dev_name(device)) + ": " +
                ggml_backend_dev_description(device) + "\n";
    }
    return java->NewStringUTF(list.c_str());
}
