#include "os/windows/signing.h"

#include <softpub.h>
#include <wintrust.h>

namespace hexloom::os::win32 {
namespace {

LONG verify_signature(const std::filesystem::path& file) {
    auto* const verify =
        system_function<LONG(HWND, GUID*, void*)>(L"wintrust.dll", "WinVerifyTrust");
    GUID policy = WINTRUST_ACTION_GENERIC_VERIFY_V2;
    WINTRUST_FILE_INFO subject{.cbStruct = sizeof subject, .pcwszFilePath = file.c_str()};
    WINTRUST_DATA request{};
    request.cbStruct = sizeof request;
    request.dwUIChoice = WTD_UI_NONE;
    request.dwUnionChoice = WTD_CHOICE_FILE;
    request.pFile = &subject;
    request.dwProvFlags = WTD_REVOCATION_CHECK_NONE | WTD_CACHE_ONLY_URL_RETRIEVAL;
    return verify != nullptr ? verify(static_cast<HWND>(INVALID_HANDLE_VALUE), &policy, &request)
                             : TRUST_E_PROVIDER_UNKNOWN;
}

bool is_test_signing_on() {
    constexpr int code_integrity = 103; // SystemCodeIntegrityInformation
    constexpr ULONG test_signing = 2;
    struct {
        ULONG bytes, options;
    } answer{sizeof answer, 0};
    system_function<LONG(int, void*, ULONG, ULONG*)>(L"ntdll.dll", "NtQuerySystemInformation")(
        code_integrity, &answer, sizeof answer, nullptr);
    return (answer.options & test_signing) != 0;
}

} // namespace

Signing signing_in(const std::filesystem::path& folder) {
    const std::filesystem::path catalogue = folder / catalogue_name;
    std::error_code ignored;
    Signing signing{.has_catalogue = std::filesystem::exists(catalogue, ignored),
                    .allows_test_signatures = is_test_signing_on()};
    if (signing.has_catalogue) {
        const LONG verdict = verify_signature(catalogue);
        signing.is_trusted = verdict == 0;
        signing.is_signed = verdict == 0 || verdict == CERT_E_UNTRUSTEDROOT ||
                            verdict == CERT_E_CHAINING || verdict == CERT_E_EXPIRED ||
                            verdict == TRUST_E_SUBJECT_NOT_TRUSTED ||
                            verdict == TRUST_E_EXPLICIT_DISTRUST;
    }
    return signing;
}

std::string next_step(const Signing& signing) {
    const auto step = [](int number, const std::string& fault, const char* cure) {
        return text("{}; {} (step {} of signing, in Hexloom's docs/windows.md)", fault, cure,
                    number);
    };
    if (!signing.has_catalogue) {
        return step(1, text("there is no {} beside it", catalogue_name),
                    "make it from hexloom.inf with Inf2Cat");
    }
    if (!signing.is_signed) {
        return step(2, text("{} has no valid signature", catalogue_name), "sign it with signtool");
    }
    if (!signing.is_trusted) {
        return step(3, text("the certificate of {} is not trusted", catalogue_name),
                    "add it to the stores Root and TrustedPublisher");
    }
    if (!signing.allows_test_signatures) {
        return step(4, "test signing is off", "run 'bcdedit /set testsigning on' and restart");
    }
    return step(5, text("{} is signed and trusted", catalogue_name),
                "install hexloom.inf with pnputil, or start again if Hexloom has been updated");
}

} // namespace hexloom::os::win32
