// Runs a fuzz target on each file of a corpus, with no need for libFuzzer.
#include <glob.h>
#include <unistd.h>

#include <fstream>
#include <iterator>
#include <vector>

#include "tests/fuzz/target.h"

int main(int count, char** arguments) {
  using uhca::fuzz::require;
  glob_t corpus{};
  require(count == 2 && chdir(arguments[1]) == 0, "the one argument is a directory");
  require(glob("*", 0, nullptr, &corpus) == 0, "the corpus has files");
  for (const char* name : std::span(corpus.gl_pathv, corpus.gl_pathc)) {
    std::fprintf(stderr, "%s\n", name);
    std::ifstream file(name, std::ios::binary);
    require(file.good(), "the file can be read");
    uhca::fuzz::run(std::vector<uhca::u8>(std::istreambuf_iterator<char>(file), {}));
  }
  globfree(&corpus);
  return 0;
}
