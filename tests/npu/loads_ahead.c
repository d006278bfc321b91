// A loop that reads its vectors one turn ahead, as the kernels do. Unless it is switched off,
// LLVM's pass that aligns vectors drops the loads within the loop, in clang 19 and 22.

typedef unsigned Vector __attribute__((vector_size(128)));

extern int qurt_hvx_lock(int mode);

__attribute__((noinline)) static void copy_ahead(const Vector* from, Vector* to, unsigned turns) {
    Vector first = from[0];
    Vector second = from[1];
#pragma nounroll
    for (unsigned i = 0; i < turns; ++i, to += 2) {
        const Vector earlier[] = {first, second};
        from += 2;
        first = from[0];
        second = from[1];
        to[0] = earlier[0];
        to[1] = earlier[1];
    }
}

/// Copies vectors 1 to 8 over 11 to 18. The first word is the number of turns, four.
__attribute__((visibility("default"))) void run(Vector* data) {
    qurt_hvx_lock(1);
    copy_ahead(data + 1, data + 11, *(const unsigned*)data);
}
