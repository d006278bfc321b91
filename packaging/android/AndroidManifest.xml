<?xml version="1.0" encoding="utf-8"?>
<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="hexloom.backend">
    <uses-sdk android:minSdkVersion="@API@" />
    <application>
        <!-- FastRPC. From Android 12 an app may load only the vendor's libraries that it names. -->
        <uses-native-library android:name="libcdsprpc.so" android:required="false" />
    </application>
</manifest>
