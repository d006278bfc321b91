// ggml's types as ours, with their codebooks.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>

#include "adapter/node.h"
#include "host/graph/codebook_tables.h"

namespace hexloom::ggml {
namespace {

constexpr size_t type_count = std::size(type_table);

/// By ggml's number: zero until a tensor has had the type, then one more than its place in
/// type_table, or than that table's end. ggml aborts if asked about a type that it lacks, and does
/// not say how many it has.
std::array<std::atomic<uint8_t>, 256> seen_types;

uint8_t find_type(const ggml_type_traits& traits) {
    const auto* ours = std::ranges::find_if(type_table, [&](const TypeInfo& format) {
        return traits.type_name != nullptr && std::strcmp(format.name, traits.type_name) == 0 &&
               format.block == traits.blck_size && format.bytes == traits.type_size;
    });
    return static_cast<uint8_t>(ours - type_table + 1);
}

using CraftedBlock = std::array<uint8_t, 128>;

/// ggml does not export its codebooks, but it will expand any block. So each entry is read off a
/// block that has its index first, d = 1, and zeros for all scales and signs.
CraftedBlock block_with_entry(Type type, uint32_t index) {
    CraftedBlock block{};
    if (type == Type::IQ1_M) { // its d is spread over the top nibbles of the last four halfwords
        block[53] = 0xC0;
        block[55] = 0x30;
    } else {
        block[1] = 0x3C;
    }
    // The high bits follow the low byte, or else the low bytes of all the block's indices.
    const uint32_t low_bytes = type == Type::IQ2_XS ? 1 : (info(type).entries == 2048 ? 32 : 64);
    block[info(type).head] = static_cast<uint8_t>(index);
    block[info(type).head + low_bytes] = static_cast<uint8_t>(index >> 8);
    return block;
}

/// Empty if it fails.
std::vector<CodebookEntry> recover_codebook(Type type) {
    const Levels levels = levels_of(type);
    std::vector<CodebookEntry> entries(info(type).entries);
    std::vector<float> weights(info(type).block);
    for (uint32_t index = 0; index < entries.size(); ++index) {
        alignas(8) const CraftedBlock block = block_with_entry(type, index);
        if (!decode_row(type, block.data(), weights)) {
            return {};
        }
        for (int column = 0; column < levels.columns; ++column) {
            const int8_t* level = std::ranges::find_if(levels.of_code, [&](int8_t known) {
                return known != 0 && static_cast<float>(known) * levels.unit == weights[column];
            });
            if (level == std::end(levels.of_code)) {
                return {};
            }
            entries[index] |= (level - levels.of_code) << levels.bit_of(column);
        }
    }
    return with_tables(type, std::move(entries));
}

/// Null if the type has none, or if ggml's lacks the levels or the order that the kernels know.
const CodebookEntry* codebook_of(Type type) {
    if (info(type).entries == 0) {
        return nullptr;
    }
    struct Recovered {
        std::once_flag once;
        std::vector<CodebookEntry> entries;
    };
    // Never destroyed: a program may run graphs from its own static destructors.
    static auto& all = *new std::array<Recovered, static_cast<size_t>(Type::Count)>;
    Recovered& book = all[static_cast<size_t>(type)];
    std::call_once(book.once, [&] { book.entries = recover_codebook(type); });
    return book.entries.empty() ? nullptr : book.entries.data();
}

} // namespace

std::optional<Type> type_of(ggml_type type) {
    if (static_cast<size_t>(type) >= seen_types.size()) {
        return std::nullopt;
    }
    uint8_t place = seen_types[type].load(std::memory_order_relaxed);
    if (place == 0) {
        place = find_type(*ggml_get_type_traits(type));
        seen_types[type].store(place, std::memory_order_relaxed);
    }
    return place <= type_count ? std::optional(static_cast<Type>(place - 1)) : std::nullopt;
}

bool decode_row(Type type, const uint8_t* row, std::span<float> to) {
    const auto theirs = std::ranges::find_if(
        seen_types, [&](uint8_t place) { return place == static_cast<size_t>(type) + 1; });
    const ggml_to_float_t to_float =
        theirs != seen_types.end()
            ? ggml_get_type_traits(static_cast<ggml_type>(theirs - seen_types.begin()))->to_float
            : nullptr;
    if (to_float != nullptr) {
        to_float(row, to.data(), std::ssize(to));
    }
    return to_float != nullptr;
}

View view_of(const ggml_tensor& tensor, ValueId value) {
    View view{.value = value, .type = type_of(tensor.type).value_or(Type::I8)};
    view.codebook = codebook_of(view.type);
    if (const ggml_tensor* root = tensor.view_src) {
        const bool placed = tensor.data != nullptr && root->data != nullptr;
        view.offset = placed ? static_cast<char*>(tensor.data) - static_cast<char*>(root->data)
                             : tensor.view_offs;
    }
    std::ranges::copy(tensor.ne, view.shape.begin());
    std::ranges::copy(tensor.nb, view.stride.begin());
    return view;
}

} // namespace hexloom::ggml
