#pragma once

// `hexloom explain` has llama-bench load the planner, a module that stands in for the plug-in. The
// question travels in the environment, and the answer is a marked line among llama-bench's output.

#include <string_view>

namespace hexloom::tools {

inline constexpr const char* model_variable = "HEXLOOM_PLANNER_MODEL";
inline constexpr const char* machine_variable = "HEXLOOM_PLANNER_MACHINE";
/// The JSON of a profile, which takes the place of the machine.
inline constexpr const char* profile_variable = "HEXLOOM_PLANNER_PROFILE";
inline constexpr std::string_view answer_mark = "\nhexloom-answer: ";
inline constexpr std::string_view refusal_mark = "\nhexloom-refusal: ";

} // namespace hexloom::tools
