// The search for the driver's FastRPC, against stand_in.cpp, and the steps of signing.

#include "os/npu_driver.h"

#include "os/environment.h"
#include "os/windows/registry.h"
#include "os/windows/signing.h"
#include "targets/hexagon/host/fastrpc.h"
#include "windows/support.h"

namespace hexloom::test::npu_driver_test {
namespace {

using testing::IsSubstring;

std::filesystem::path stand_in() { return build_folder() / "stand-in" / "libcdsprpc.dll"; }

/// The file that the search has loaded, or why there is none.
std::string search(const std::filesystem::path& option = "/vendor/lib64") {
    const Result<os::LoadedLibrary> found = os::open_fastrpc_library(option);
    return found ? os::utf8_of(os::file_that_holds(found->find<void>("rpcmem_alloc")))
                 : found.error().message;
}

/// The driver's entry among the system's services, which is never started.
class DriverService {
public:
    explicit DriverService(const std::wstring& file)
        : service_(CreateServiceW(manager_, L"qcnspmcdm", nullptr, DELETE, SERVICE_KERNEL_DRIVER,
                                  SERVICE_DISABLED, SERVICE_ERROR_IGNORE, file.c_str(), nullptr,
                                  nullptr, nullptr, nullptr, nullptr)) {
        EXPECT_NE(service_, nullptr) << os::win32::failure().message;
    }
    DriverService(const DriverService&) = delete;
    DriverService& operator=(const DriverService&) = delete;
    ~DriverService() {
        DeleteService(service_);
        CloseServiceHandle(service_);
        CloseServiceHandle(manager_);
    }

private:
    SC_HANDLE manager_ = OpenSCManagerW(nullptr, nullptr, SC_MANAGER_CREATE_SERVICE);
    SC_HANDLE service_;
};

class DriverSearch : public InFolder {
protected:
    void SetUp() override {
        if (os::win32::system_symbol(L"ntdll.dll", "wine_get_version") == nullptr) {
            GTEST_SKIP() << "it would change the services of a real system";
        }
        InFolder::SetUp();
    }
};

TEST_F(DriverSearch, WithoutTheServiceAsksForTheDriver) {
    EXPECT_PRED_FORMAT2(IsSubstring, "there is no service qcnspmcdm; on a Snapdragon, install",
                        search());
}

TEST_F(DriverSearch, LooksBesideTheFileOfTheServiceHoweverThatIsNamed) {
    for (const std::wstring start : {LR"(\SystemRoot\)", LR"(%systemroot%\)", L""}) {
        const DriverService service(start + LR"(System32\DriverStore\npu.inf_arm64\npu.sys)");
        EXPECT_PRED_FORMAT2(
            IsSubstring,
            R"(libcdsprpc.dll is not in 'C:\windows\System32\DriverStore\npu.inf_arm64')",
            search());
    }
    std::filesystem::copy(stand_in(), folder);
    const DriverService service(LR"(\??\)" + (folder / "npu.sys").native());
    EXPECT_EQ(search(), os::utf8_of(canonical(folder / "libcdsprpc.dll")));
}

using Driver = InFolder;

TEST_F(Driver, ThatCannotBeLoadedIsNamedWithTheBuildThatItNeeds) {
    const std::string failure = search(write("libcdsprpc.dll", "not a library").parent_path());
    EXPECT_PRED_FORMAT2(IsSubstring, os::utf8_of(folder), failure);
    EXPECT_PRED_FORMAT2(IsSubstring, "the ARM64 builds", failure);
}

TEST_F(Driver, ThatRefusesALibraryLeadsToTheMissingStep) {
    const Result<const npu::FastRpc*> fastrpc =
        npu::load_fastrpc(os::utf8_of(stand_in().parent_path()));
    ASSERT_TRUE(fastrpc) << fastrpc.error().message;
    EXPECT_EQ(*npu::ask_version(**fastrpc, 0), 73U);
    const auto refusal = [&] {
        const npu::Destination to{.version = 73, .library = write("libhexloom_v73_skel.so", "")};
        return npu::fastrpc_transport(**fastrpc, to)->open().error().message;
    };
    EXPECT_PRED_FORMAT2(IsSubstring, "0x80000406, and there is no hexloom.cat beside", refusal());
    EXPECT_PRED_FORMAT2(IsSubstring, os::utf8_of(folder) + " file:///libhexloom_v73_skel.so?",
                        os::environment("STAND_IN_OPENED"));
    write("hexloom.cat", "not signed");
    EXPECT_PRED_FORMAT2(IsSubstring, "hexloom.cat has no valid signature", refusal());
}

TEST(Signing, AsksForTheFirstStepThatIsMissing) {
    EXPECT_PRED_FORMAT2(IsSubstring, "Inf2Cat (step 1", os::win32::next_step({}));
    EXPECT_PRED_FORMAT2(IsSubstring, "signtool (step 2",
                        os::win32::next_step({true, false, false, true}));
    EXPECT_PRED_FORMAT2(IsSubstring, "TrustedPublisher (step 3",
                        os::win32::next_step({true, true}));
    EXPECT_PRED_FORMAT2(IsSubstring, "testsigning on' and restart (step 4",
                        os::win32::next_step({true, true, true}));
    EXPECT_PRED_FORMAT2(IsSubstring, "pnputil", os::win32::next_step({true, true, true, true}));
}

TEST(Snapdragons, AreKnownByTheirProcessorsNames) {
    using os::win32::snapdragon_in;
    EXPECT_EQ(snapdragon_in("Snapdragon(R) X Elite - X1E80100 - Qualcomm(R) Oryon(TM) CPU"),
              "X1E80100");
    EXPECT_EQ(snapdragon_in("Snapdragon (TM) 8cx Gen 3"), "Snapdragon (TM) 8cx Gen 3");
    EXPECT_EQ(snapdragon_in("AMD EPYC 7B13"), "");
}

} // namespace
} // namespace hexloom::test::npu_driver_test
