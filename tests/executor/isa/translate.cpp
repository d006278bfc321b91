// All instructions of a packet read the registers as they were before it, but for those that ask
// for a new value. So statements are put in an order in which that holds, and where there is none,
// a register is copied before it is overwritten.
//
// Fault: "no-qfloat", with which those instructions end the process.

#include "isa/translate.h"

#include <array>
#include <map>
#include <unordered_map>

#include "chip/timing.h"
#include "isa/syntax.h"
#include "report.h"

namespace hexloom::executor {
namespace {

enum class Effect : uint8_t { None, Ordered, Shared };

struct KnownForm {
    Form form;
    Effect effect;
};

const KnownForm* find_form(const std::string& signature) {
    static const auto table = [] {
        std::unordered_map<std::string_view, KnownForm> all;
        const auto add = [&](const Forms& forms, Effect effect) {
            for (const Form& form : forms) {
                all.emplace(form.signature, KnownForm{form, effect});
            }
        };
        for (const Forms& forms : {scalar_forms(), scalar_float_forms(), vector_forms()}) {
            add(forms, Effect::None);
        }
        add(has_fault("no-qfloat") ? Forms{} : qfloat_forms(timing.version), Effect::None);
        add(access_forms(), Effect::Ordered);
        add(unit_forms(), Effect::Shared);
        return all;
    }();
    const auto found = table.find(signature);
    return found != table.end() ? &found->second : nullptr;
}

struct Slot {
    void* at;
    bool is_new = false;
};

struct Value {
    std::string type; ///< as in a signature
    std::vector<Slot> slots;
};

struct Step {
    MicroOp::Handler* run;
    std::vector<Slot> results;
    std::vector<Slot> operands;
};

/// A statement. Only its last step writes a register.
struct Sequence {
    std::vector<Step> steps;
    bool ordered = false;

    [[nodiscard]] bool writes(const void* at) const {
        return std::ranges::count(steps.back().results, at, &Slot::at) > 0;
    }
    /// Those of its operands that `writer` writes.
    std::vector<Slot*> reads_from(const Sequence& writer, bool is_new) {
        std::vector<Slot*> found;
        for (Step& step : steps) {
            for (Slot& slot : step.operands) {
                if (&writer != this && slot.is_new == is_new && writer.writes(slot.at)) {
                    found.push_back(&slot);
                }
            }
        }
        return found;
    }
};

void* constant_slot(uint32_t value) {
    static std::unordered_map<uint32_t, uint32_t> pool;
    return &pool.emplace(value, value).first->second;
}

bool is_vector(const void* at) { return at >= &vectors && at < &vectors + 1; }

const MicroOp* skip_unless(const MicroOp* op) {
    return op + 1 + (Operand<bool>::read(op->slots) ? 0 : Operand<uint32_t>::read(op->slots + 1));
}

template <size_t Bytes> const MicroOp* copy_register(const MicroOp* op) {
    std::memcpy(op->slots[0], op->slots[1], Bytes);
    return op + 1;
}

class Translator {
public:
    Translation run(const PacketText& packet, uint32_t address) {
        std::vector<std::pair<Statement, const std::string*>> statements;
        for (const std::string& instruction : packet.instructions) {
            for (Statement& each : parse(instruction, address, address + 4 * packet.words)) {
                note_forwarding(each);
                statements.emplace_back(std::move(each), &instruction);
            }
        }
        for (auto& [statement, instruction] : statements) {
            instruction_ = instruction;
            sequences_.emplace_back();
            lower(std::move(statement));
        }
        while (!sequences_.empty()) {
            emit_next();
        }
        return std::move(result_);
    }

private:
    void* temporary() {
        static std::array<VectorRegister, 48> pool;
        return &pool.at(temporaries_++);
    }

    /// The rest of the packet sees what a load with .cur or .tmp brings, and only .cur keeps it.
    void note_forwarding(Statement& statement) {
        if (std::optional<Term>& to = statement.target;
            to && (to->suffix == ".cur" || to->suffix == ".tmp")) {
            void* at = &vectors.v[to->number];
            forwarded_[at] = to->suffix == ".cur" ? at : temporary();
            to->suffix.clear();
        }
    }

    Slot slot_of(const Term& term, uint32_t number) {
        const std::string& file = term.name;
        void* at = file == "r"    ? static_cast<void*>(&scalars.r[number])
                   : file == "p"  ? &scalars.p[number]
                   : file == "sa" ? &scalars.loop_start[number]
                   : file == "lc" ? &scalars.loop_count[number]
                   : file == "v"  ? static_cast<void*>(&vectors.v[number])
                                  : &vectors.q[number];
        result_.uses_vectors = result_.uses_vectors || is_vector(at);
        return forwarded_.contains(at) ? Slot{forwarded_[at], true} : Slot{at, term.is_new};
    }

    Value register_value(const Term& term) {
        const char letter = term.name == "v"   ? (term.high ? 'W' : 'V')
                            : term.name == "p" ? 'P'
                            : term.name == "q" ? 'Q'
                            : term.high        ? 'D'
                                               : 'R';
        Value value{letter + term.suffix, {slot_of(term, term.number)}};
        if (term.high) {
            value.slots.push_back(slot_of(term, *term.high));
        }
        return value;
    }

    /// A call within a call has the type of the outer one's result, unless it only negates.
    Value operand(const Term& term, const std::string& outer_type) {
        if (term.kind == Term::Kind::Constant) {
            return {"R", {{constant_slot(term.number)}}};
        }
        if (term.kind == Term::Kind::Register) {
            return register_value(term);
        }
        const bool negates = term.name == "!" && term.operands[0].kind == Term::Kind::Register;
        Value value{negates ? register_value(term.operands[0]).type : outer_type, {{temporary()}}};
        if (value.type[0] == 'D' || value.type[0] == 'W') {
            value.slots.push_back({temporary()});
        }
        apply(value, "=", term);
        return value;
    }

    /// The term with its operands worked out: its part of a signature, and their slots.
    Value spelled(const Term& term, const std::string& result_type) {
        if (term.kind != Term::Kind::Call) {
            return operand(term, result_type);
        }
        const bool is_address = term.name.find("mem") != std::string::npos;
        Value whole{term.name};
        for (const Term& each : term.operands) {
            const Value part = operand(each, is_address ? "R" : result_type);
            whole.type += (&each == term.operands.data() ? "(" : ",") + part.type;
            whole.slots.insert(whole.slots.end(), part.slots.begin(), part.slots.end());
        }
        whole.type += (term.operands.empty() ? "" : ")") + term.suffix;
        return whole;
    }

    void add_step(const std::string& signature, std::vector<Slot> results,
                  std::vector<Slot> operands) {
        const KnownForm* known = find_form(signature);
        if (known == nullptr) {
            fail(text("the executor does not know the instruction '{}', whose form is {}",
                      *instruction_, signature));
        }
        if (known->form.slots > results.size() + operands.size()) {
            operands.insert(operands.begin(), results.begin(), results.end());
        }
        Sequence& sequence = sequences_.back();
        sequence.ordered = sequence.ordered || known->effect != Effect::None;
        result_.waits_for_turn = result_.waits_for_turn || known->effect == Effect::Shared;
        sequence.steps.push_back({known->form.run, std::move(results), std::move(operands)});
    }

    void apply(const Value& to, const std::string& assignment, const Term& term) {
        const Value right = spelled(term, to.type);
        add_step(to.type + assignment + right.type, to.slots, right.slots);
    }

    /// `a += b` as `a = add(a,b)`, unless a form has the whole, as it must if it rounds only once.
    void expand_assignment(Statement& statement) {
        if (statement.assignment == "=" || !statement.value.suffix.empty()) {
            return;
        }
        const Term& to = *statement.target;
        if (to.kind == Term::Kind::Register) {
            const std::string type = register_value(to).type;
            const bool flat =
                std::ranges::count(statement.value.operands, Term::Kind::Call, &Term::kind) == 0;
            if (flat && find_form(type + statement.assignment +
                                  spelled(statement.value, type).type) != nullptr) {
                return;
            }
        }
        static const std::map<char, std::string> names = {
            {'+', "add"}, {'-', "sub"}, {'&', "and"}, {'|', "or"}, {'^', "xor"}};
        statement.value = {.kind = Term::Kind::Call,
                           .name = (to.name == "v" ? "v" : "") + names.at(statement.assignment[0]),
                           .operands = {to, statement.value}};
        statement.assignment = "=";
    }

    /// A predicate that a packet writes twice gets both results, combined.
    void combine_predicates(Statement& statement) {
        const auto writes = [&](const Sequence& other) {
            return other.writes(&scalars.p[statement.target->number]);
        };
        if (statement.target->name == "p" &&
            std::any_of(sequences_.begin(), sequences_.end() - 1, writes)) {
            Term earlier = *statement.target;
            earlier.is_new = true;
            statement.value = {
                .kind = Term::Kind::Call, .name = "and", .operands = {earlier, statement.value}};
        }
    }

    void lower_action(Statement& statement) {
        if (!statement.target) {
            const Value action = spelled(statement.value, "R");
            add_step(action.type, {}, action.slots);
            return;
        }
        expand_assignment(statement);
        combine_predicates(statement);
        if (statement.target->kind == Term::Kind::Register) {
            apply(register_value(*statement.target), statement.assignment, statement.value);
            return;
        }
        // A store. One that changes memory in place works its value out first.
        const bool in_place = statement.target->name.starts_with("mem");
        Value place = spelled(*statement.target, "R");
        const Value right =
            in_place ? operand(statement.value, "R") : spelled(statement.value, "V");
        place.slots.insert(place.slots.end(), right.slots.begin(), right.slots.end());
        add_step(place.type + statement.assignment + right.type, {}, place.slots);
    }

    void lower(Statement statement) {
        const std::optional<Value> condition =
            statement.condition ? std::optional(operand(*statement.condition, "P")) : std::nullopt;
        if (condition && condition->type == "Q" && statement.target) {
            // It chooses bytes, and does not hold back the increment of an address.
            if (statement.target->name != "r") {
                statement.value = {.kind = Term::Kind::Call,
                                   .name = "masked",
                                   .operands = {statement.value, *statement.condition}};
            }
            lower_action(statement);
            return;
        }
        std::vector<Step>& steps = sequences_.back().steps;
        const size_t guard = steps.size();
        lower_action(statement);
        if (condition) {
            const Slot skipped{constant_slot(steps.size() - guard)};
            steps.insert(steps.begin() + static_cast<ptrdiff_t>(guard),
                         {skip_unless, {}, {condition->slots[0], skipped}});
        }
    }

    bool may_go_next(Sequence& candidate) {
        return std::ranges::none_of(sequences_, [&](const Sequence& other) {
            return !candidate.reads_from(other, true).empty() ||
                   (&other < &candidate && other.ordered && candidate.ordered);
        });
    }

    std::vector<Slot*> spoilt_by(const Sequence& writer) {
        std::vector<Slot*> all;
        for (Sequence& other : sequences_) {
            const std::vector<Slot*> some = other.reads_from(writer, false);
            all.insert(all.end(), some.begin(), some.end());
        }
        return all;
    }

    void emit(const Step& step) {
        MicroOp op{step.run};
        void** slot = op.slots;
        for (const std::vector<Slot>& slots : {step.results, step.operands}) {
            slot = std::ranges::transform(slots, slot, &Slot::at).out;
        }
        result_.ops.push_back(op);
    }

    void emit_next() {
        const auto cost = [&](Sequence& each) {
            return may_go_next(each) ? spoilt_by(each).size() : SIZE_MAX;
        };
        const auto next = std::ranges::min_element(sequences_, {}, cost);
        if (!may_go_next(*next)) {
            fail("the instructions of a packet wait for each other's results");
        }
        for (Slot* slot : spoilt_by(*next)) {
            const Slot copy{temporary()};
            emit({is_vector(slot->at) ? copy_register<sizeof(VectorRegister)> : copy_register<4>,
                  {copy},
                  {*slot}});
            *slot = copy;
        }
        std::ranges::for_each(next->steps, [&](const Step& step) { emit(step); });
        sequences_.erase(next);
    }

    Translation result_{};
    std::vector<Sequence> sequences_;
    std::map<void*, void*> forwarded_;
    size_t temporaries_ = 0;
    const std::string* instruction_ = nullptr;
};

} // namespace

Translation translate(const PacketText& packet, uint32_t address) {
    return Translator().run(packet, address);
}

} // namespace hexloom::executor
