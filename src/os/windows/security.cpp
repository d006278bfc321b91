#include "os/windows/security.h"

#include <aclapi.h>

namespace hexloom::os::win32 {
namespace {

/// Both TOKEN_USER and TOKEN_OWNER begin with a pointer to an identifier that follows them.
struct TokenIdentity {
    explicit TokenIdentity(TOKEN_INFORMATION_CLASS kind) {
        HANDLE token = nullptr;
        DWORD bytes = 0;
        if (OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &token)) {
            GetTokenInformation(token, kind, this, sizeof *this, &bytes);
            CloseHandle(token);
        }
    }

    [[nodiscard]] bool is(PSID other) const { return id != nullptr && EqualSid(id, other); }

    PSID id = nullptr;
    BYTE room[sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE] = {};
};

const TokenIdentity& this_user() {
    static const TokenIdentity user(TokenUser);
    return user;
}

struct PrivateSecurity {
    PrivateSecurity() {
        InitializeAcl(&list, sizeof list + sizeof entry, ACL_REVISION);
        AddAccessAllowedAceEx(&list, ACL_REVISION, OBJECT_INHERIT_ACE | CONTAINER_INHERIT_ACE,
                              FILE_ALL_ACCESS, this_user().id);
        InitializeSecurityDescriptor(&descriptor, SECURITY_DESCRIPTOR_REVISION);
        SetSecurityDescriptorOwner(&descriptor, this_user().id, FALSE);
        SetSecurityDescriptorDacl(&descriptor, TRUE, &list, FALSE);
        SetSecurityDescriptorControl(&descriptor, SE_DACL_PROTECTED, SE_DACL_PROTECTED);
    }

    ACL list{};
    BYTE entry[sizeof(ACCESS_ALLOWED_ACE) + SECURITY_MAX_SID_SIZE] = {};
    SECURITY_DESCRIPTOR descriptor{};
    SECURITY_ATTRIBUTES attributes{sizeof attributes, &descriptor, FALSE};
};

PrivateSecurity& private_security() {
    static PrivateSecurity security;
    return security;
}

bool is_private(uint32_t permissions) { return (permissions & 0077) == 0; }

} // namespace

SECURITY_ATTRIBUTES* security_for(uint32_t permissions) {
    return is_private(permissions) ? &private_security().attributes : nullptr;
}

void read_security(HANDLE file, FileStatus& status) {
    static const TokenIdentity default_owner(TokenOwner); // the administrators, if elevated
    status.permissions = 0644;
    status.owner = 0;
    if (DWORD volume = 0;
        GetVolumeInformationByHandleW(file, nullptr, 0, nullptr, nullptr, &volume, nullptr, 0) &&
        (volume & FILE_PERSISTENT_ACLS) == 0) {
        return;
    }
    alignas(SECURITY_DESCRIPTOR) BYTE descriptor[4096];
    DWORD ignored = 0;
    BOOL is_default = FALSE;
    PSID owner = nullptr;
    SECURITY_DESCRIPTOR_CONTROL control = 0;
    const bool is_known =
        GetKernelObjectSecurity(file, OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION,
                                descriptor, sizeof descriptor, &ignored) &&
        GetSecurityDescriptorControl(descriptor, &control, &ignored) &&
        GetSecurityDescriptorOwner(descriptor, &owner, &is_default) && owner != nullptr;
    status.permissions = is_known && (control & SE_DACL_PROTECTED) == 0 ? 0644 : 0600;
    status.owner = is_known && (this_user().is(owner) || default_owner.is(owner)) ? 0 : 1;
}

void write_security(HANDLE file, uint32_t permissions) {
    const SECURITY_INFORMATION inheritance = is_private(permissions)
                                                 ? PROTECTED_DACL_SECURITY_INFORMATION
                                                 : UNPROTECTED_DACL_SECURITY_INFORMATION;
    SetSecurityInfo(file, SE_FILE_OBJECT, DACL_SECURITY_INFORMATION | inheritance, nullptr, nullptr,
                    &private_security().list, nullptr);
}

} // namespace hexloom::os::win32
