#include "shim/libraries.h"

#include <dlfcn.h>
#include <link.h>

#include "base/types.h"

namespace uhca::shim {
namespace {

const link_map* library_at(const void* code) {
  Dl_info info;
  link_map* library = nullptr;
  dladdr1(code, &info, reinterpret_cast<void**>(&library), RTLD_DL_LINKMAP);
  return library;
}

template <class Table>
const Table* find_table(const link_map& library, ElfW(Sxword) tag) {
  for (const ElfW(Dyn)* entry = library.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag != tag) continue;
    // The loader has made the address absolute, unless the dynamic section is read-only.
    const ElfW(Addr) address = entry->d_un.d_ptr;
    return reinterpret_cast<const Table*>(address < library.l_addr ? library.l_addr + address
                                                                   : address);
  }
  return nullptr;
}

struct Symbols {
  u32 first = 0;
  u32 end = 0;
};

// The part of the symbol table that can have the name. With a GNU hash table it is one chain.
Symbols candidates(const link_map& library, const char* name) {
  struct GnuHashTable {
    u32 bucket_count, first_symbol, filter_words, filter_shift;
  };
  const auto* table = find_table<GnuHashTable>(library, DT_GNU_HASH);
  if (table == nullptr) {
    const u32* counts = find_table<u32>(library, DT_HASH);
    return {0, counts != nullptr ? counts[1] : 0};
  }
  u32 hash = 5381;
  for (; *name != '\0'; ++name) hash = hash * 33 + static_cast<u8>(*name);
  const auto* filter = reinterpret_cast<const ElfW(Addr)*>(table + 1);
  const auto* buckets = reinterpret_cast<const u32*>(filter + table->filter_words);
  const u32* chains = buckets + table->bucket_count;
  const u32 first = table->bucket_count != 0 ? buckets[hash % table->bucket_count] : 0;
  if (first == 0) return {};
  u32 last = first;
  while ((chains[last - table->first_symbol] & 1) == 0) ++last;
  return {first, last + 1};
}

// dlsym would look in other libraries too, and needs a handle from dlopen, which allocates.
void* function_in(const link_map& library, const char* name) {
  const auto* symbols = find_table<ElfW(Sym)>(library, DT_SYMTAB);
  const auto* names = find_table<char>(library, DT_STRTAB);
  for (auto [index, end] = candidates(library, name); index < end; ++index) {
    const ElfW(Sym)& symbol = symbols[index];
    if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF &&
        same_name(names + symbol.st_name, name)) {
      return reinterpret_cast<void*>(library.l_addr + symbol.st_value);
    }
  }
  return nullptr;
}

bool is_libc(const link_map& library) {
  return function_in(library, "gnu_get_libc_version") != nullptr;
}

// No library up to libc is ever unloaded, so that part of the list can be read with no lock.
const link_map* first_after_shim() {
  return library_at(reinterpret_cast<const void*>(&first_after_shim))->l_next;
}

}  // namespace

void* libc_function_behind(const void* code, const char* name) {
  const link_map* last = nullptr;
  for (const link_map* library = first_after_shim(); library != nullptr;
       library = library->l_next) {
    void* function = function_in(*library, name);
    if (is_libc(*library)) return last != nullptr && last == library_at(code) ? function : nullptr;
    if (function != nullptr) last = library;
  }
  return nullptr;
}

void* next_of_any_version(const char* name) {
  void* by_default = dlsym(RTLD_NEXT, name);
  const link_map* end = library_at(by_default);
  for (const link_map* library = first_after_shim();
       library != nullptr && library != end && !is_libc(*library); library = library->l_next) {
    if (void* function = function_in(*library, name)) return function;
  }
  return by_default;
}

}  // namespace uhca::shim
