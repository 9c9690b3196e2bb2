// A counter's file that is held open gives the current value at each read from its start.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/uio.h>

#include <filesystem>
#include <fstream>

#include "base/fd.h"
#include "tests/daemon/portable/own_port.h"

extern "C" ssize_t __read_chk(int, void*, size_t, size_t);
extern "C" ssize_t __pread_chk(int, void*, size_t, off_t, size_t);
extern "C" ssize_t __pread64_chk(int, void*, size_t, off64_t, size_t);
extern "C" size_t __fread_chk(void*, size_t, size_t, size_t, FILE*);
extern "C" char* __fgets_chk(char*, size_t, int, FILE*);

namespace uhca::test {
namespace {

namespace fs = std::filesystem;

constexpr size_t kRoom = 63;

class HeldFile : public testing::Test {
 protected:
  // Returns a value that the counter has reached by now, and had not reached before.
  long count_a_packet() {
    const long before = read_anew();
    EXPECT_TRUE(ask_for_node_info(umad.get(), agent, 1) && await_answer(umad.get()));
    return before + 1;
  }

  long read_anew() const {
    long value = -1;
    std::ifstream(path) >> value;
    return value;
  }

  // `read_text` is given a buffer of kRoom bytes.
  template <class Read>
  void expect_current(const char* way, Read read_text) {
    for (int round = 0; round < 3; ++round) {
      const long least = count_a_packet();
      std::array<char, kRoom + 1> text{};
      read_text(text.data());
      const long value = std::strtol(text.data(), nullptr, 10);
      EXPECT_GE(value, least) << way << ", round " << round;
      EXPECT_LE(value, read_anew()) << way << ", round " << round;
    }
  }

  void expect_current_at(const char* way, int fd) {
    expect_current(way, [&](char* text) { EXPECT_GT(pread(fd, text, kRoom, 0), 0); });
  }

  const fs::path path = fs::directory_iterator("/sys/class/infiniband")->path() /
                        "ports/1/counters/port_xmit_packets";
  const Fd file{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  const Fd umad{umad_open_port(nullptr, 0)};
  const int agent = umad_register(umad.get(), UMAD_CLASS_SUBN_DIRECTED_ROUTE, 1, 0, nullptr);
};

// Each call reads from the start of `fd`, into `text` or into `part`, which describes `text`.
#define EXPECT_CURRENT(call)                            \
  expect_current(#call, [fd = file.get()](char* text) { \
    [[maybe_unused]] const iovec part{text, kRoom};     \
    errno = EDOM;                                       \
    EXPECT_GT((call), 1);                               \
    EXPECT_EQ(errno, EDOM);                             \
  })

TEST_F(HeldFile, ReadAtAnOffset) {
  ASSERT_EQ(lseek(file.get(), 1, SEEK_SET), 1);
  EXPECT_CURRENT(pread(fd, text, kRoom, 0));
  EXPECT_CURRENT(pread64(fd, text, kRoom, 0));
  EXPECT_CURRENT(__pread_chk(fd, text, kRoom, 0, kRoom));
  EXPECT_CURRENT(__pread64_chk(fd, text, kRoom, 0, kRoom));
  EXPECT_CURRENT(preadv(fd, &part, 1, 0));
  EXPECT_CURRENT(preadv64(fd, &part, 1, 0));
  EXPECT_CURRENT(preadv2(fd, &part, 1, 0, 0));
  EXPECT_EQ(lseek(file.get(), 0, SEEK_CUR), 1);
  EXPECT_EQ(fcntl(file.get(), F_GETFD), FD_CLOEXEC);
}

TEST_F(HeldFile, ReadAfterASeek) {
  EXPECT_CURRENT(lseek(fd, 0, SEEK_SET) + read(fd, text, kRoom));
  EXPECT_CURRENT(lseek(fd, 0, SEEK_SET) + __read_chk(fd, text, kRoom, kRoom));
  EXPECT_CURRENT(lseek(fd, 0, SEEK_SET) + readv(fd, &part, 1));
  EXPECT_CURRENT(lseek(fd, 0, SEEK_SET) + preadv64v2(fd, &part, 1, -1, 0));
}

TEST_F(HeldFile, ReadThroughStdio) {
  FILE* stream = fopen(path.c_str(), "r");
  ASSERT_NE(stream, nullptr);
  // Without the flush, glibc may serve a seek from its buffer. The value is that of the moment of
  // the read, which here comes after the seek.
  const auto through = [&](const char* way, auto read_text) {
    expect_current(way, [&](char* text) {
      EXPECT_TRUE(read_text(text)) << way;
      fflush(stream);
      rewind(stream);  // NOLINT(bugprone-unsafe-functions): monitors call it.
    });
  };
  through("fscanf", [&](char* text) { return fscanf(stream, "%63s", text) == 1; });
  through("fread", [&](char* text) { return fread(text, 1, kRoom, stream) > 1; });
  through("__fread_chk",
          [&](char* text) { return __fread_chk(text, kRoom, 1, kRoom, stream) > 1; });
  through("fgets", [&](char* text) { return fgets(text, kRoom, stream) != nullptr; });
  through("__fgets_chk",
          [&](char* text) { return __fgets_chk(text, kRoom, kRoom, stream) != nullptr; });
  through("getline", [&](char* text) {
    size_t room = kRoom;
    return getline(&text, &room, stream) > 1;
  });
  for (const auto get : {fgetc, getc, +[](FILE* from) { return __getc_unlocked_body(from); }}) {
    through("a character at a time", [&](char* text) {
      for (int got = 0; (got = get(stream)) != EOF;) *text++ = static_cast<char>(got);
      return text[-1] == '\n';
    });
  }
  expect_current("fseek", [&](char* text) {
    EXPECT_EQ(fseek(stream, 0, SEEK_SET), 0);
    EXPECT_GT(fread(text, 1, kRoom, stream), 1U);
  });
  EXPECT_EQ(fclose(stream), 0);
}

TEST_F(HeldFile, ReadThroughAnIfstream) {
  std::ifstream stream(path);
  expect_current("seekg", [&](char* text) { stream.seekg(0).getline(text, kRoom); });
}

TEST_F(HeldFile, HoweverItWasOpened) {
  expect_current_at("dup", Fd(dup(file.get())).get());
  expect_current_at("real path", Fd(open(fs::canonical(path).c_str(), O_RDONLY)).get());
  const Fd directory(open(path.parent_path().c_str(), O_DIRECTORY));
  expect_current_at("openat", Fd(openat(directory.get(), path.filename().c_str(), O_RDONLY)).get());
}

TEST_F(HeldFile, AReadInPiecesSeesOneValue) {
  std::array<char, kRoom + 1> text{};
  ASSERT_EQ(read(file.get(), text.data(), 1), 1);
  const long most = count_a_packet() - 1;
  ASSERT_GT(read_anew(), most);
  ASSERT_GT(read(file.get(), &text[1], kRoom - 1), 0);
  EXPECT_LE(std::strtol(text.data(), nullptr, 10), most);
  EXPECT_EQ(read(file.get(), text.data(), kRoom), 0);
}

// A shell reads from a duplicate in `while read value <&3`.
TEST_F(HeldFile, EndsOnceADuplicateHasBeenRead) {
  count_a_packet();
  std::array<char, kRoom> text{};
  EXPECT_GT(read(Fd(dup(file.get())).get(), text.data(), kRoom), 1);
  EXPECT_EQ(read(file.get(), text.data(), kRoom), 0);
}

TEST_F(HeldFile, LeavesTheNextFileAtItsNumberAlone) {
  const int number = Fd(open(path.c_str(), O_RDONLY)).get();
  FILE* other = tmpfile();
  ASSERT_EQ(fileno(other), number);
  ASSERT_EQ(pwrite(number, "own", 3, 0), 3);
  count_a_packet();
  std::array<char, kRoom> text{};
  EXPECT_EQ(read(number, text.data(), kRoom), 3);
  EXPECT_STREQ(text.data(), "own");
  fclose(other);
}

}  // namespace
}  // namespace uhca::test
