#include "batch/plans/kernels.h"
#include "host/kernels/define.h"

namespace hexloom {
namespace {

template <class Row> Kernel erased() {
    using Kind = typename Row::Op;
    using Own = Params<Kind, typename Row::Plan>;
    static const Definition<Row> row = define<Row>();
    return {
        .name = row.name,
        .purpose = row.purpose,
        .code = code_of<Row>,
        .needs = Row::needs,
        .op = Meaning(Kind{}).index(),
        .solve = [](const Op& op, const Machine& machine) -> Result<Solution> {
            auto solved = HEXLOOM_TRY(row.solve(op, op.as<Kind>(), machine));
            const Own params{op.as<Kind>(), solved.plan};
            return Solution{std::move(static_cast<Work&>(solved)),
                            &kernels()[static_cast<size_t>(code_of<Row>)], params};
        },
        .price = [](const Solution& solution,
                    Terms& terms) { row.price(std::any_cast<const Own&>(solution.params), terms); },
        .known_answer = row.known_answer,
        .encode =
            [](const Solution& solution) {
                return std::string_view(
                    reinterpret_cast<const char*>(std::any_cast<Own>(&solution.params)),
                    sizeof(Own));
            },
        .written_back =
            [](const uint8_t* encoded, uint32_t phase) {
                return row.written_back ? row.written_back(read_as<Own>(encoded), phase)
                                        : WrittenBack{};
            },
        .needs_no_option = row.needs_no_option,
        .takes_halves = row.takes_halves};
}

template <class... Rows> std::span<const Kernel> erased(Table<Rows...> /*table*/) {
    static_assert(sizeof...(Rows) <= KernelSet().size());
    static const Kernel rows[] = {erased<Rows>()...};
    return rows;
}

} // namespace

std::span<const Kernel> kernels() { return erased(KernelTable{}); }

Result<> check_op(const Op& op, const Machine& machine) {
    return std::visit(
        [&](const auto& kind) -> Result<> {
            if constexpr (requires { check_op(op, kind, machine); }) {
                return check_op(op, kind, machine);
            }
            return Done{};
        },
        op.meaning);
}

const char* name_of(Unit unit) {
    constexpr const char* names[] = {"vectors", "HVX", "HMX", "HMX int8", "AMX"};
    return names[static_cast<size_t>(unit)];
}

} // namespace hexloom
