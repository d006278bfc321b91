#include "targets/hexagon/emulator/linux.h"

namespace hexloom::npu {

extern "C" EntryPoint hexloom_skel_handle_invoke;

void run_program(const char* const* /*arguments*/) { serve(hexloom_skel_handle_invoke); }

} // namespace hexloom::npu
