#include "core/base/rebind.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <functional>
#include <map>
#include <span>
#include <vector>

namespace pgsim {
namespace {

#if defined(__x86_64__)
constexpr uint32_t kImportRelocations[] = {R_X86_64_JUMP_SLOT, R_X86_64_GLOB_DAT, R_X86_64_64};
#elif defined(__aarch64__)
constexpr uint32_t kImportRelocations[] = {R_AARCH64_JUMP_SLOT, R_AARCH64_GLOB_DAT,
                                           R_AARCH64_ABS64};
#else
#error "pgsim supports x86-64 and AArch64"
#endif

struct ImportEntry {
  const char* name;
  bool definedLocally;
  void** address;
  bool readOnly;
};

bool isImport(const Elf64_Rela& relocation) {
  for (const uint32_t type : kImportRelocations) {
    if (ELF64_R_TYPE(relocation.r_info) == type) {
      return relocation.r_addend == 0;
    }
  }
  return false;
}

uintptr_t pageOf(uintptr_t address) { return address & ~static_cast<uintptr_t>(getpagesize() - 1); }

void collectImports(const dl_phdr_info& object, std::vector<ImportEntry>& entries) {
  std::map<int64_t, uintptr_t> dynamic;
  uintptr_t readOnlyStart = 0;
  uintptr_t readOnlyEnd = 0;
  for (const Elf64_Phdr& header : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
    const uintptr_t start = object.dlpi_addr + header.p_vaddr;
    if (header.p_type == PT_GNU_RELRO) {
      readOnlyStart = pageOf(start);
      readOnlyEnd = pageOf(start + header.p_memsz);
    } else if (header.p_type == PT_DYNAMIC) {
      for (const auto* entry = reinterpret_cast<const Elf64_Dyn*>(start); entry->d_tag; ++entry) {
        dynamic[entry->d_tag] = entry->d_un.d_val;
      }
    }
  }
  // The loader makes these addresses absolute unless the dynamic section is read-only.
  const auto table = [&](int64_t tag) {
    return dynamic[tag] < object.dlpi_addr ? object.dlpi_addr + dynamic[tag] : dynamic[tag];
  };
  const auto* symbols = reinterpret_cast<const Elf64_Sym*>(table(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(table(DT_STRTAB));
  for (const auto& [where, bytes] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
    const std::span relocations(reinterpret_cast<const Elf64_Rela*>(table(where)),
                                dynamic[bytes] / sizeof(Elf64_Rela));
    for (const Elf64_Rela& relocation : relocations) {
      if (isImport(relocation)) {
        const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
        const uintptr_t address = object.dlpi_addr + relocation.r_offset;
        entries.push_back({names + symbol.st_name, symbol.st_shndx != SHN_UNDEF,
                           reinterpret_cast<void**>(address),
                           readOnlyStart <= address && address < readOnlyEnd});
      }
    }
  }
}

int rebindImports(const std::function<void*(const ImportEntry&)>& replacementFor) {
  std::vector<ImportEntry> entries;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* found) {
        collectImports(*object, *static_cast<std::vector<ImportEntry>*>(found));
        return 0;
      },
      &entries);

  int changed = 0;
  for (const ImportEntry& entry : entries) {
    void* replacement = replacementFor(entry);
    if (replacement == nullptr || *entry.address == replacement) {
      continue;
    }
    if (!entry.readOnly) {
      *entry.address = replacement;
    } else if (!pgsim_rewrite_entry(entry.address, replacement)) {
      return -1;
    }
    ++changed;
  }
  return changed;
}

}  // namespace
}  // namespace pgsim

bool pgsim_rewrite_entry(void** entry, void* replacement) {
  void* page = reinterpret_cast<void*>(pgsim::pageOf(reinterpret_cast<uintptr_t>(entry)));
  if (mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) {
    return false;
  }
  *entry = replacement;
  return mprotect(page, 1, PROT_READ) == 0;
}

int pgsim_rebind_library(const char* standIn) {
  void* library = dlopen(standIn, RTLD_NOW | RTLD_NOLOAD);
  link_map* own = nullptr;
  if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, &own) != 0) {
    return -1;
  }
  return pgsim::rebindImports([&](const pgsim::ImportEntry& entry) -> void* {
    // The vendors' interfaces are plain C.
    if (entry.definedLocally || std::strncmp(entry.name, "_Z", 2) == 0) {
      return nullptr;
    }
    // dlsym also searches the stand-in's dependencies.
    void* found = dlsym(library, entry.name);
    Dl_info info{};
    link_map* owner = nullptr;
    const bool ours = found != nullptr &&
                      dladdr1(found, &info, reinterpret_cast<void**>(&owner), RTLD_DL_LINKMAP) &&
                      owner == own;
    return ours ? found : nullptr;
  });
}

int pgsim_rebind_function(const char* name, void* replacement) {
  return pgsim::rebindImports([&](const pgsim::ImportEntry& entry) {
    return std::strcmp(entry.name, name) == 0 ? replacement : nullptr;
  });
}
