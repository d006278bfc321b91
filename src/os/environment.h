#pragma once

#include <string>
#include <vector>

namespace hexloom::os {

/// The value of a variable in UTF-8, or null. On Windows, std::getenv loses letters.
const char* environment(const char* name);

/// For this process, and for the children that it starts afterwards.
void set_environment(const std::string& name, const std::string& value);

/// The names of all variables of this process.
std::vector<std::string> environment_names();

/// Of a user, or for an empty name of this process: HOME, or on Windows USERPROFILE, if that is
/// set. Empty if there is none.
std::string home_folder(const std::string& user = "");

/// Whether a folder is there and is another user's, as the home may be under sudo.
bool is_anothers(const std::string& folder);

unsigned process_number();

/// Empty where the system does not say.
std::vector<std::string> program_arguments();

} // namespace hexloom::os
