#include "isa/syntax.h"

#include <charconv>
#include <utility>

#include "isa/registers.h"
#include "report.h"

namespace hexloom::executor {
namespace {

Term constant(uint32_t value) { return {.kind = Term::Kind::Constant, .number = value}; }

Term named(std::string file, uint32_t number) {
    return {.kind = Term::Kind::Register, .name = std::move(file), .number = number};
}

Term call(std::string name, std::vector<Term> operands) {
    return {.kind = Term::Kind::Call, .name = std::move(name), .operands = std::move(operands)};
}

class Parser {
public:
    Parser(std::string_view instruction, uint32_t packet, uint32_t next)
        : whole_(instruction), rest_(instruction), packet_(packet), next_(next) {}

    std::vector<Statement> statements() {
        std::optional<Term> condition;
        if (take("if")) {
            expect("(");
            condition = term();
            expect(")");
        }
        if (!take("nop") && !control()) {
            assignment();
        }
        if (!take(":nt")) { // hints for the branch predictor
            take(":t");
        }
        if (!rest_.empty()) {
            unknown();
        }
        for (Statement& statement : found_) {
            statement.condition = condition;
        }
        return std::move(found_);
    }

private:
    [[noreturn]] void unknown() const {
        fail(text("the executor does not know the instruction '{}'", whole_));
    }

    bool take(std::string_view words) {
        rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
        const bool there = rest_.starts_with(words);
        rest_.remove_prefix(there ? words.size() : 0);
        return there;
    }

    void expect(std::string_view words) {
        if (!take(words)) {
            unknown();
        }
    }

    std::string_view run_of(std::string_view letters) {
        const std::string_view run = rest_.substr(0, rest_.find_first_not_of(letters));
        rest_.remove_prefix(run.size());
        return run;
    }

    uint32_t number() {
        const int base = take("0x") ? 16 : 10;
        int64_t value = 0;
        const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), value, base);
        if (error != std::errc{}) {
            unknown();
        }
        rest_.remove_prefix(end - rest_.begin());
        return static_cast<uint32_t>(value);
    }

    void assign(Term target, Term value) {
        found_.push_back({{}, std::move(target), "=", std::move(value)});
    }
    void perform(Term action) { found_.push_back({.value = std::move(action)}); }

    Term register_term() {
        Term result = named(std::string(rest_.substr(0, 1)), 0);
        rest_.remove_prefix(1);
        result.number = number();
        if (rest_.starts_with(':')) {
            rest_.remove_prefix(1);
            result.high = std::exchange(result.number, number());
        }
        result.suffix = run_of(".abcdefghijklmnopqrstuvwxyz0123456789");
        if (result.suffix.ends_with(".new")) {
            result.is_new = true;
            result.suffix.resize(result.suffix.size() - 4);
        }
        return result;
    }

    /// A base and an offset. Offsets of vectors are counted in vectors.
    std::vector<Term> address(uint32_t unit) {
        Term base = scaled_term();
        const bool increments = take("++");
        Term offset = increments || take("+") ? scaled_term() : constant(0);
        offset.number *= offset.kind == Term::Kind::Constant ? unit : 1;
        if (increments) {
            assign(base, call("add", {base, std::exchange(offset, constant(0))}));
        }
        return {base, offset};
    }

    Term scaled_term() {
        const Term index = term();
        return take("<<") ? call("asl", {index, term()}) : index;
    }

    Term term() {
        if (take("##") || take("#") || rest_.starts_with("0x")) {
            return constant(number());
        }
        for (const char* sign : {"!", "~", "-", "+"}) {
            if (take(sign)) {
                return call(sign, {term()});
            }
        }
        if (rest_.size() > 1 && std::string_view("rpvq").find(rest_[0]) != std::string::npos &&
            std::isdigit(rest_[1]) != 0) {
            return register_term();
        }
        if (take("pc")) {
            return constant(packet_);
        }
        if (take("c15:14")) {
            return call("upcycle", {});
        }
        return take("c31:30") ? call("utimer", {}) : call_term();
    }

    Term call_term() {
        Term result = call(std::string(run_of("._abcdefghijklmnopqrstuvwxyz0123456789")), {});
        const std::string& name = result.name;
        if (take("(")) {
            if (name.starts_with("vmem") || name == "dcfetch" ||
                (name.starts_with("mem") && !name.ends_with("locked"))) {
                result.operands = address(name.starts_with("vmem") ? vector_bytes : 1);
            } else {
                do {
                    result.operands.push_back(term());
                } while (take(","));
            }
            expect(")");
            result.suffix = run_of(":<abcdefghijklmnopqrstuvwxyz0123456789");
        }
        return result;
    }

    /// Branches, loops and frames.
    bool control() {
        const Term stack = named("r", stack_pointer);
        const Term frame = named("r", stack_pointer + 1);
        Term link = named("r", link_register);
        Term saved = frame;
        saved.high = link_register;
        if (const bool calls = take("call"); calls || take("jump")) {
            rest_.remove_prefix(rest_.find(' '));
            perform(call("jump", {term()}));
            if (calls) {
                assign(link, constant(next_));
            }
        } else if (take("loop")) {
            const uint32_t level = take("0") ? 0 : (expect("1"), 1);
            expect("(");
            assign(named("sa", level), term());
            expect(",");
            assign(named("lc", level), term());
            expect(")");
        } else if (take("allocframe(")) {
            const uint32_t bytes = term().number;
            expect(")");
            assign(call("memd", {stack, constant(-8)}), saved);
            assign(frame, call("add", {stack, constant(-8)}));
            assign(stack, call("add", {stack, constant(-8 - bytes)}));
        } else if (const bool returns = take("dealloc_return"); returns || take("deallocframe")) {
            assign(saved, call("memd", {frame, constant(0)}));
            assign(stack, call("add", {frame, constant(8)}));
            if (returns) {
                link.is_new = true;
                perform(call("jump", {link}));
            }
        } else {
            return false;
        }
        return true;
    }

    void assignment() {
        const Term left = term();
        const std::optional<Term> second = take(",") ? std::optional(term()) : std::nullopt;
        take("");
        const std::string sign(run_of("+-&|^"));
        if (!take("=")) {
            perform(left);
            return;
        }
        const Term value = term();
        if (left.name == "memw_locked") {
            assign(left.operands.at(1), call(left.name, {left.operands[0], value}));
            return;
        }
        found_.push_back({{}, left, sign + "=", value});
        if (second || value.suffix == ":carry") {
            assign(second ? *second : value.operands.back(), value);
        }
    }

    std::string_view whole_;
    std::string_view rest_;
    uint32_t packet_;
    uint32_t next_;
    std::vector<Statement> found_;
};

} // namespace

std::vector<Statement> parse(const std::string& instruction, uint32_t packet, uint32_t next) {
    return Parser(instruction, packet, next).statements();
}

} // namespace hexloom::executor
