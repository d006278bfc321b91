# What a build for Android needs, with the NDK or in Termux.

# From Android 15, pages may have 16 KiB. Before r28 the NDK lays files out for 4 KiB.
add_link_options(LINKER:-z,max-page-size=16384)
