// The libraries that were loaded between the shim and libc, and the functions that they define.
// A sanitizer's runtime gets here before its own strcmp works, so this uses no string function.
#pragma once

namespace uhca::shim {

constexpr bool same_name(const char* one, const char* other) {
  for (; *one == *other; ++one, ++other) {
    if (*one == '\0') return true;
  }
  return false;
}

// Returns libc's function if `code` is in the last library before libc to define one of that name,
// and that library comes after the shim. Otherwise it returns nullptr.
void* libc_function_behind(const void* code, const char* name);

// Like dlsym(RTLD_NEXT), but it also finds a function that has no default version. The functions of
// glibc's libc_malloc_debug.so are such, and programs bind to them.
void* next_of_any_version(const char* name);

}  // namespace uhca::shim
