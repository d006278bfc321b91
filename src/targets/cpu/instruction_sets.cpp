#include "os/processor.h"
#include "targets/cpu/cpu.h"

namespace hexloom {

// The build defines HEXLOOM_HAS_<name> for each set that it compiles.
namespace avx2 {
WorkFunction work;
}
namespace avxvnni {
WorkFunction work;
}
namespace avx512 {
WorkFunction work;
}
namespace avx512vnni {
WorkFunction work;
}
namespace dotprod {
WorkFunction work;
}
namespace i8mm {
WorkFunction work;
}

std::vector<InstructionSet> instruction_sets() {
    std::vector<InstructionSet> sets;
    [[maybe_unused]] const os::Features has = os::processor_features();
#ifdef HEXLOOM_HAS_avx2
    sets.push_back({"avx2", 32, avx2::work, has.avx2});
#endif
#ifdef HEXLOOM_HAS_avxvnni
    sets.push_back({"avxvnni", 32, avxvnni::work, has.avxvnni});
#endif
#ifdef HEXLOOM_HAS_avx512
    sets.push_back({"avx512", 64, avx512::work, has.avx512});
#endif
#ifdef HEXLOOM_HAS_avx512vnni
    sets.push_back(
        {"avx512vnni", 64, avx512vnni::work, has.avx512vnni, has.amx ? os::enable_amx : nullptr});
#endif
#ifdef HEXLOOM_HAS_dotprod
    sets.push_back({"dotprod", 16, dotprod::work, has.dotprod});
#endif
#ifdef HEXLOOM_HAS_i8mm
    sets.push_back({"i8mm", 16, i8mm::work, has.i8mm});
#endif
    return sets;
}

} // namespace hexloom
