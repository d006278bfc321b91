// The plug-in's DLL in a ggml that MSVC has built, whose DLLs have hashes in their names.

#include "os/environment.h"
#include "support/harness.h"
#include "windows/support.h"

namespace hexloom::test::plugin_test {
namespace {

TEST(Libraries, HaveTheSymbolsOfThoseThatTheyNeed) {
    const char* of_base = "ggml_backend_buffer_init";
    const void* base = os::LoadedLibrary::global_scope().find<void>(of_base);
    EXPECT_TRUE(os::file_that_holds(base).filename().string().starts_with("ggml-base"));
    const std::vector<os::LoadedLibrary> found =
        os::LoadedLibrary::all_that_have("ggml_backend_load");
    ASSERT_EQ(found.size(), 1U);
    EXPECT_EQ(found[0].find<void>(of_base), base);
    EXPECT_EQ(os::LoadedLibrary::that_holds(base)->find<void>("ggml_backend_load"), nullptr);
    EXPECT_FALSE(os::LoadedLibrary::that_holds(reinterpret_cast<void*>(build_folder)));
    EXPECT_EQ(os::library_file("preload/libhexloom-logits.so"), "preload/hexloom-logits.dll");
}

void layer(Builder& g) {
    ggml_tensor* normed = ggml_rms_norm(g, g.input({256, 9}), 1e-5F);
    g.output(ggml_silu(g, ggml_mul_mat(g, g.weight(GGML_TYPE_Q4_0, {256, 64}), normed)));
}

TEST(Plugin, ComputesAsTheProgramsCpuBackendDoesAndWritesATrace) {
    const auto expected = Program::reference(layer);
    // The plug-in holds it until the program ends, so no temporary folder could be removed.
    const std::filesystem::path trace = build_folder() / u8"след.json";
    std::filesystem::remove(trace);
    os::set_environment("HEXLOOM_TRACE", os::utf8_of(trace));
    const std::string file = (build_folder() / "ggml-hexloom.dll").string();
    ggml_backend_reg_t registry = ggml_backend_load(file.c_str());
    os::set_environment("HEXLOOM_TRACE", "");
    ASSERT_NE(registry, nullptr);
    ASSERT_EQ(ggml_backend_reg_dev_count(registry), 1U);
    ggml_backend_t backend = ggml_backend_dev_init(ggml_backend_reg_dev_get(registry, 0), nullptr);
    EXPECT_STREQ(ggml_backend_name(backend), "LOOM0");
    {
        Program program(backend, layer);
        ASSERT_EQ(program.refused(), nullptr);
        ASSERT_EQ(program.compute(), GGML_STATUS_SUCCESS);
        EXPECT_EQ(difference(program.results(), expected), "");
    }
    ggml_backend_free(backend);
    std::ifstream in(trace);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "matmul",
                        std::string(std::istreambuf_iterator<char>(in), {}));

    ggml_backend_unload(registry);
    EXPECT_NE(GetModuleHandleW(L"ggml-hexloom.dll"), nullptr) << "its threads would crash";
}

} // namespace
} // namespace hexloom::test::plugin_test
