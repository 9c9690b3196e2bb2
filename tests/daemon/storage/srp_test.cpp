// Device management, SRP and SCSI, stepped by hand. The bytes are written as the standards have
// them, and not with the product's layouts.
#include <gtest/gtest.h>

#include <set>

#include "daemon/srp/device_management.h"
#include "tests/daemon/storage/rig.h"

namespace uhca::daemon::srp {
namespace {

using Data = std::vector<u8>;
using enum FileAccess::Kind;
using Accesses = std::vector<FileAccess::Kind>;

constexpr u64 kBlocks = 2048;

Data operator+(Data front, const Data& back) {
  append(front, back);
  return front;
}

template <class T>
Data number(std::type_identity_t<T> value) {
  return copy_of(bytes_of(BigEndian<T>(value)));
}

Data slice(const Data& data, size_t start, size_t length) {
  return copy_of(std::span(data).subspan(start, length));
}

Data with(Data data, size_t byte, const Data& value) {
  std::ranges::copy(value, &data.at(byte));
  return data;
}

Data descriptor(u64 address, u32 length) {
  return number<u64>(address) + Data(4) + number<u32>(length);
}

// The initiator asks for immediate data at byte 80.
Data login_request(u8 initiator = 1, u8 multichannel = 0) {
  return Data(8) + number<u64>(77) + number<u32>(8260) + Data(4) +
         Data{0, 6, static_cast<u8>(0x80 | multichannel), 0, 0, 80, 0, 0} + Data(16, initiator) +
         Data(16);
}

constexpr u8 kDirectIn = 0x01;
constexpr u8 kIndirectIn = 0x02;
constexpr u8 kDirectOut = 0x10;
constexpr u8 kIndirectOut = 0x20;
constexpr u8 kImmediateOut = 0x30;

Data command(Data cdb, u8 formats = 0, const Data& buffer = {}, u64 tag = 1) {
  cdb.resize(16);
  return Data{2, 0, 0, 0, 0, formats, 0, 0} + number<u64>(tag) + Data(16) + cdb + buffer;
}

Data management(u8 function, u64 task_tag = 0) {
  return with(with(command(number<u64>(task_tag), 0, {}, 99), 0, {1}), 30, {function});
}

Data cdb_16(u8 opcode, u64 first, u32 count, u8 flags = 0) {
  return Data{opcode, flags} + number<u64>(first) + number<u32>(count);
}

Data flush(u64 tag) { return command({0x35}, 0, {}, tag); }

struct Reply {
  u32 credits() const { return load_be<u32>(&iu.at(4)); }
  u64 tag() const { return load_be<u64>(&iu.at(8)); }
  u8 flags() const { return iu.at(18); }
  u8 status() const { return iu.at(19); }
  u32 out_residual() const { return load_be<u32>(&iu.at(20)); }
  u32 in_residual() const { return load_be<u32>(&iu.at(24)); }
  int code() const { return (flags() & 1) != 0 ? iu.at(39) : -1; }
  // Gives the key, the code and the qualifier as one number, or zero for a good status.
  u32 sense() const {
    if (status() == 0) return 0;
    const Data data = slice(iu, 36 + load_be<u32>(&iu.at(32)), 18);
    return data[2] << 16 | data[12] << 8 | data[13];
  }

  Data iu;
};

class Srp : public testing::Test {
 protected:
  Srp() {
    for (size_t i = 0; i < memory.size(); ++i) memory[i] = i % 251 + 1;
  }

  ChannelRig& log_in(const Data& request, Bytes room = {}) {
    if (room.empty()) room = workspaces.emplace_back(kWorkspaces * kWorkspaceBytes);
    return rigs.emplace_back(target, target.consider(request).value(), disk, room, memory);
  }

  static Reply next(ChannelRig& from) {
    Reply reply{from.sent.at(0)};
    from.sent.pop_front();
    return reply;
  }

  Reply ask(const Data& request) {
    rig.channel.receive(request);
    rig.run();
    return next(rig);
  }

  Data answer_to(const Data& cdb) {
    const Reply reply = ask(command(cdb, kDirectIn, descriptor(0, 512)));
    EXPECT_EQ(reply.sense(), 0U);
    return slice(memory, 0, 512 - reply.in_residual());
  }

  bool disk_is_blank() const { return disk == Data(disk.size()); }

  Data disk = Data(kBlocks * 512);
  Data memory = Data(2 * disk.size());
  Target target{{}, {.blocks = kBlocks, .identity = 0x0201'0002'c903'0010}};
  std::list<Data> workspaces;
  std::list<ChannelRig> rigs;
  ChannelRig& rig = log_in(login_request());
};

TEST_F(Srp, ALoginIsAccepted) {
  EXPECT_EQ(rig.acceptance, (Data{0xc0, 0, 0, 0} + number<u32>(64) + number<u64>(77) +
                             number<u32>(8260) + number<u32>(64) + Data{0, 6, 0x80} + Data(25)));
}

TEST_F(Srp, EachBadLoginHasItsRejection) {
  const Data good = login_request();
  for (const auto& [request, reason] :
       std::vector<std::pair<Data, u32>>{{slice(good, 0, 63), 0x10000},
                                         {with(good, 0, {2}), 0x10000},
                                         {with(good, 16, number<u32>(16385)), 0x10002},
                                         {with(good, 16, number<u32>(63)), 0x10002},
                                         {with(good, 63, {1}), 0x10003},
                                         {with(good, 25, {0x0e}), 0x10004},
                                         {with(good, 26, {2}), 0x10005}}) {
    const auto login = target.consider(request);
    ASSERT_FALSE(login) << reason;
    EXPECT_EQ(encode_rejection(request, login.error()),
              (Data{0xc2, 0, 0, 0} + number<u32>(reason) + number<u64>(77) + Data(9) + Data{6} +
               Data(6)));
  }
}

TEST_F(Srp, ALoginKeepsOrEndsItsInitiatorsOtherChannels) {
  ChannelRig& stranger = log_in(login_request(2));
  ChannelRig& second = log_in(login_request(1, 1));
  EXPECT_EQ(second.acceptance[26] & 3, 2);
  EXPECT_FALSE(rig.has_hung_up);
  EXPECT_EQ(log_in(login_request()).acceptance[26] & 3, 1);
  EXPECT_EQ(rig.logout, LogoutReason{4});
  EXPECT_EQ(second.logout, LogoutReason{4});
  EXPECT_FALSE(stranger.has_hung_up);
}

TEST_F(Srp, ChannelsAreLimited) {
  for (u8 initiator = 1; initiator <= 16; ++initiator) {
    while (rigs.size() < 64U * initiator) log_in(login_request(initiator, 1), workspaces.front());
    EXPECT_EQ(target.consider(login_request(initiator, 1)).error(), Rejection{0x10006});
  }
  EXPECT_EQ(target.consider(login_request(17)).error(), Rejection{0x10001});
  EXPECT_TRUE(target.consider(login_request(16)));
  rigs.pop_back();
  EXPECT_TRUE(target.consider(login_request(17)));
}

TEST_F(Srp, EachMalformedRequestHasItsLogout) {
  const Data write = cdb_16(0x8a, 0, 1);
  for (const auto& [request, reason] : std::vector<std::pair<Data, u32>>{
           {Data{}, 8},
           {slice(flush(1), 0, 47), 8},
           {slice(management(1), 0, 47), 8},
           {flush(1) + Data(8260), 8},
           {with(flush(1), 31, {4}), 8},
           {with(flush(1), 0, {0x07}), 2},
           {login_request(), 2},
           {with(flush(1), 0, {0x41}), 3},
           {command(write, 0x40, Data(64)), 6},
           {command(write, 0x03, Data(64)), 7},
           {command(write, kDirectOut, Data(15)), 8},
           {with(command(write, kIndirectOut, Data(36)), 6, {2}), 8},
           {command(write, kImmediateOut, number<u32>(512) + Data(28 + 511)), 8}}) {
    ChannelRig& own = log_in(login_request(2));
    own.channel.receive(request);
    EXPECT_EQ(own.logout, LogoutReason{reason}) << testing::PrintToString(request);
    EXPECT_TRUE(own.steps.empty());
  }
  ChannelRig& plain = log_in(with(login_request(3), 26, {0}));
  plain.channel.receive(command(write, kImmediateOut, number<u32>(512) + Data(540)));
  EXPECT_EQ(plain.logout, LogoutReason{6});
}

TEST_F(Srp, AnInitiatorLogsOut) {
  rig.channel.receive(with(Data(16), 0, {3}));
  EXPECT_TRUE(rig.has_hung_up);
  EXPECT_FALSE(rig.logout);
}

TEST_F(Srp, ARequestWithNoCreditEndsTheChannel) {
  for (u64 tag = 0; tag < 64; ++tag) rig.channel.receive(flush(tag));
  rig.step(0);
  EXPECT_EQ(next(rig).credits(), 1U);
  rig.channel.receive(flush(64));
  EXPECT_FALSE(rig.has_hung_up);
  rig.channel.receive(flush(65));
  EXPECT_TRUE(rig.has_hung_up);
}

TEST_F(Srp, EachSizeOfReadAndWriteReachesItsBlocks) {
  u8 first = 0;
  for (const Data& form : {Data{0x08, 0, 0, 0, 2}, Data{0x28, 0, 0, 0, 0, 0, 0, 0, 2},
                           Data{0xa8, 0, 0, 0, 0, 0, 0, 0, 0, 2}, cdb_16(0x88, 0, 2)}) {
    first += 3;
    const Data read = with(form, form[0] == 0x08 ? 3 : form[0] == 0x88 ? 9 : 5, {first});
    const Data write = with(read, 0, {static_cast<u8>(form[0] + 2)});
    EXPECT_EQ(ask(command(write, kDirectOut, descriptor(first, 1024))).flags(), 0);
    EXPECT_EQ(slice(disk, first * 512 - 1, 1026), Data(1) + slice(memory, first, 1024) + Data(1));
    EXPECT_EQ(ask(command(read, kDirectIn, descriptor(5000, 1024))).flags(), 0);
    EXPECT_EQ(slice(memory, 5000, 1024), slice(memory, first, 1024));
  }
  // In six bytes, a count of zero means 256.
  EXPECT_EQ(ask(command({0x08}, kDirectIn, descriptor(0, 256 * 512))).flags(), 0);
}

TEST_F(Srp, AWholeDiskGoesThroughATableThatIsFetched) {
  Data table = descriptor(0, 0);
  Data expected;
  // The ranges run backwards, and their ends fall inside blocks and pieces.
  for (u64 address = disk.size(); address > 0;) {
    const u32 length = std::min<u64>(address, 1000);
    address -= length;
    append(table, descriptor(address, length));
    append(expected, slice(memory, address, length));
  }
  std::ranges::copy(table, &memory[disk.size()]);
  const Data before = memory;
  const Data buffer =
      descriptor(disk.size(), table.size()) + number<u32>(disk.size()) + slice(table, 0, 32);
  EXPECT_EQ(ask(with(command(cdb_16(0x8a, 0, kBlocks), kIndirectOut, buffer), 6, {2})).flags(), 0);
  EXPECT_TRUE(disk == expected);
  std::fill_n(memory.begin(), disk.size(), 0);
  EXPECT_EQ(ask(with(command(cdb_16(0x88, 0, kBlocks), kIndirectIn, buffer), 7, {2})).flags(), 0);
  EXPECT_TRUE(memory == before);
}

TEST_F(Srp, ATableInTheCommandIsNotFetched) {
  const Data buffer =
      descriptor(~u64{0}, 32) + number<u32>(512) + descriptor(900, 12) + descriptor(0, 500);
  EXPECT_EQ(ask(with(command(cdb_16(0x8a, 0, 1), kIndirectOut, buffer), 6, {2})).flags(), 0);
  EXPECT_EQ(slice(disk, 0, 512), slice(memory, 900, 12) + slice(memory, 0, 500));
}

TEST_F(Srp, ATableThatMakesNoSenseFailsOnlyItsCommand) {
  std::ranges::copy(descriptor(0, 511), memory.begin());
  for (const auto& [table_bytes, copied] :
       std::vector<std::pair<u32, u8>>{{17, 0}, {0, 0}, {0, 1}, {16, 0}, {16, 1}, {4097 * 16, 0}}) {
    const Data buffer = descriptor(0, table_bytes) + number<u32>(512) + descriptor(0, 511);
    const Reply reply = ask(with(command(cdb_16(0x8a, 0, 1), kIndirectOut, buffer), 6, {copied}));
    EXPECT_EQ(reply.code(), 2);
    EXPECT_EQ(reply.sense(), 0x050e03U);
  }
  EXPECT_TRUE(disk_is_blank());
}

TEST_F(Srp, ImmediateDataNeedsNoRdma) {
  const Data block = slice(memory, 7, 512);
  rig.channel.receive(
      command(cdb_16(0x8a, 1, 1), kImmediateOut, number<u32>(512) + Data(28) + block));
  rig.step(0);
  EXPECT_EQ(next(rig).flags(), 0);
  EXPECT_EQ(slice(disk, 512, 512), block);
}

TEST_F(Srp, ResidualsTellHowTheBufferDiffers) {
  const auto outcome = [&](u8 opcode, u8 format, u32 length) {
    const Reply reply = ask(command(cdb_16(opcode, 0, 2), format, descriptor(0, length)));
    return std::tuple(reply.flags(), reply.out_residual(), reply.in_residual(), reply.sense());
  };
  EXPECT_EQ(outcome(0x8a, kDirectOut, 1000), std::tuple(0x06, 24, 0, 0x050e03));
  EXPECT_EQ(outcome(0x8a, kDirectIn, 1024), std::tuple(0x26, 1024, 1024, 0x050e03));
  EXPECT_TRUE(disk_is_blank());
  EXPECT_EQ(outcome(0x88, kDirectIn, 1000), std::tuple(0x10, 0, 24, 0));
  EXPECT_NE(memory[1000], 0);
  EXPECT_EQ(outcome(0x88, kDirectIn, 1030), std::tuple(0x20, 0, 6, 0));
  EXPECT_NE(memory[1024], 0);
  EXPECT_EQ(outcome(0x8a, kDirectOut, 1030), std::tuple(0x08, 6, 0, 0));
}

TEST_F(Srp, NothingReachesPastTheEnd) {
  for (const u8 opcode : {0x88, 0x8a, 0x8f, 0x91}) {
    for (const auto& [first, count] : std::vector<std::pair<u64, u32>>{
             {kBlocks, 1}, {kBlocks - 1, 2}, {~u64{0}, 2}, {u64{1} << 55, 1}, {1, ~0U}}) {
      const Data both = descriptor(0, 1024) + descriptor(0, 1024);
      EXPECT_EQ(ask(command(cdb_16(opcode, first, count), 0x11, both)).sense(), 0x052100U);
    }
  }
  EXPECT_EQ(rig.accesses, Accesses{});
  EXPECT_EQ(ask(command(cdb_16(0x8a, kBlocks - 1, 1), kDirectOut, descriptor(0, 512))).sense(), 0U);
}

TEST_F(Srp, TheResponseWaitsForTheFlush) {
  rig.channel.receive(command(cdb_16(0x8a, 0, 1, 0x08), kDirectOut, descriptor(0, 512)));
  rig.step(0);
  rig.step(0);
  rig.channel.receive(command({0x35, 0x02}, 0, {}, 2));
  EXPECT_TRUE(rig.sent.empty());
  rig.run();
  EXPECT_EQ(rig.accesses, (Accesses{kWrite, kFlush, kFlush}));
  EXPECT_EQ(rig.sent.size(), 2U);
}

TEST_F(Srp, TheFilesErrorsBecomeSenseData) {
  for (const auto& [opcode, error, sense] :
       std::vector<std::tuple<u8, int, u32>>{{0x88, EIO, 0x031100},
                                             {0x8f, EIO, 0x031100},
                                             {0x8a, EIO, 0x030c00},
                                             {0x91, EIO, 0x030c00},
                                             {0x8a, ENOSPC, 0x072707},
                                             {0x88, ERANGE, 0x052100}}) {
    rig.channel.receive(
        command(cdb_16(opcode, 0, 1), 0x11, descriptor(0, 512) + descriptor(0, 512)));
    while (!rig.steps.empty()) rig.step(0, error);
    const Reply reply = next(rig);
    EXPECT_EQ(reply.sense(), sense);
    EXPECT_EQ(reply.in_residual() + reply.out_residual(), 1024U);
  }
}

TEST_F(Srp, EachBadCommandHasItsSenseData) {
  for (const auto& [request, sense] :
       std::vector<std::pair<Data, u32>>{{command({0x42}), 0x052000},
                                         {command({0xff}), 0x052000},
                                         {command({0x9e, 0x12}), 0x052400},
                                         {command({0x28, 0x20}), 0x052400},
                                         {command({0, 0, 0, 0, 0, 4}), 0x052400},
                                         {command({0x12, 1, 0x89}), 0x052400},
                                         {command({0x12, 0, 0x80}), 0x052400},
                                         {command({0x1a, 0, 0x1c}), 0x052400},
                                         {command({0x1a, 0, 0xc8}), 0x053900},
                                         {with(command({0}), 21, {1}), 0x052500},
                                         {with(command({0}), 29, {4}), 0x054900}}) {
    EXPECT_EQ(ask(request).sense(), sense) << testing::PrintToString(request);
  }
  EXPECT_EQ(slice(ask(command({0, 0, 0, 0, 0, 4})).iu, 36 + 15, 3), (Data{0xc0, 0, 5}));
}

TEST_F(Srp, TheDiskDescribesItself) {
  EXPECT_EQ(answer_to({0x25}), number<u32>(kBlocks - 1) + number<u32>(512));
  EXPECT_EQ(answer_to(with(cdb_16(0x9e, 0, 12), 1, {0x10})),
            number<u64>(kBlocks - 1) + number<u32>(512));
  EXPECT_EQ(answer_to({0xa0, 0, 0, 0, 0, 0, 0, 0, 1}), number<u32>(8) + Data(12));
  EXPECT_EQ(answer_to({0x12, 1, 0x83, 1}),
            (Data{0, 0x83, 0, 12, 1, 3, 0, 8} + number<u64>(0x3201'0002'c903'0010)));
  EXPECT_EQ(answer_to({0x1a, 8, 8, 0, 7}), (Data{23, 0, 0x10, 0, 8, 18, 4}));
  EXPECT_EQ(answer_to({0x5a, 8, 0x48, 0, 0, 0, 0, 0, 11}),
            (Data{0, 26, 0, 0x10, 0, 0, 0, 0, 8, 18, 0}));
  ask(with(command({0x12, 0, 0, 0, 1}, kDirectIn, descriptor(0, 1)), 21, {1}));
  EXPECT_EQ(memory[0], 0x7f);
}

TEST(Scsi, AHugeDiskNeedsTheLongCommands) {
  std::optional<scsi::Sense> none;
  const scsi::Disk huge{.blocks = u64{5} << 32};
  EXPECT_EQ(scsi::plan_command(huge, 0, {0x25}, none)->answer, Data(4, 0xff) + number<u32>(512));
  EXPECT_EQ(scsi::plan_command(huge, 0, {0x88, 0, 0, 0, 0, 4}, none)->offset, u64{4} << 41);
}

TEST_F(Srp, AnOrderedCommandRunsAloneAndTheHeadOfTheQueueRunsFirst) {
  rig.channel.receive(flush(1));
  rig.channel.receive(with(flush(2), 29, {2}));
  rig.channel.receive(command({0}, 0, {}, 3));
  rig.channel.receive(with(command({0}, 0, {}, 4), 29, {1}));
  EXPECT_EQ(rig.steps.size(), 1U);
  rig.run();
  for (const u64 tag : {4, 1, 2, 3}) EXPECT_EQ(next(rig).tag(), tag);
}

TEST_F(Srp, AnAbortIsAnsweredOnceItsCommandHasStopped) {
  rig.channel.receive(command(cdb_16(0x8a, 0, 1), kDirectOut, descriptor(0, 512), 5));
  rig.channel.receive(management(1, 5));
  EXPECT_TRUE(rig.sent.empty());
  rig.run();
  const Reply reply = next(rig);
  EXPECT_EQ(std::tuple(reply.tag(), reply.code(), reply.credits()), std::tuple(99, 0, 2));
  EXPECT_TRUE(rig.sent.empty());
  EXPECT_TRUE(disk_is_blank());

  EXPECT_EQ(ask(management(1, 5)).code(), 0);
  EXPECT_EQ(ask(management(0x40)).code(), 4);
  EXPECT_EQ(ask(with(management(8), 21, {1})).code(), 5);
}

TEST_F(Srp, AbortingATaskSetSparesOtherInitiators) {
  ChannelRig& stranger = log_in(login_request(2));
  stranger.channel.receive(flush(1));
  for (u64 tag = 0; tag < 10; ++tag) rig.channel.receive(flush(tag));
  EXPECT_EQ(ask(management(2)).credits(), 11U);
  stranger.run();
  EXPECT_EQ(next(stranger).status(), 0);
}

TEST_F(Srp, AResetReachesEveryChannel) {
  ChannelRig& sibling = log_in(login_request(1, 1));
  ChannelRig& stranger = log_in(login_request(2));
  sibling.channel.receive(flush(1));
  stranger.channel.receive(flush(1));
  rig.channel.receive(management(8));
  EXPECT_TRUE(rig.sent.empty());
  sibling.run();
  EXPECT_EQ(next(rig).code(), 0);
  stranger.run();
  EXPECT_EQ(next(stranger).status(), 0x40);

  // Each initiator hears of it once.
  for (const auto& [each, sense] :
       {std::pair(&rig, 0x062903U), {&sibling, 0}, {&stranger, 0x062903}, {&stranger, 0}}) {
    each->channel.receive(command({0}));
    EXPECT_EQ(next(*each).sense(), sense);
  }
}

TEST_F(Srp, AWriteOfAReplacedLoginNeverReachesTheDisk) {
  for (u64 tag = 0; tag <= kWorkspaces; ++tag)
    rig.channel.receive(command(cdb_16(0x8a, 0, 1), kDirectOut, descriptor(0, 512), tag));
  log_in(login_request());
  rig.run();
  EXPECT_EQ(rig.accesses, Accesses{});
}

TEST_F(Srp, AnAbortDoesNotWaitForAChannelThatHasClosed) {
  ChannelRig& sibling = log_in(login_request(1, 1));
  sibling.channel.receive(flush(1));
  rig.channel.receive(management(2));
  EXPECT_TRUE(rig.sent.empty());
  sibling.channel.close();
  EXPECT_EQ(next(rig).code(), 0);
}

TEST_F(Srp, AbortingATaskSparesTheOthers) {
  for (u64 tag = 0; tag < 6; ++tag) rig.channel.receive(flush(tag));
  rig.channel.receive(management(1, 5));
  rig.run();
  std::multiset<u64> answered;
  while (!rig.sent.empty()) answered.insert(next(rig).tag());
  EXPECT_EQ(answered, (std::multiset<u64>{0, 1, 2, 3, 4, 99}));
}

TEST_F(Srp, ATagThatIsInUseAbortsTheChannelsCommands) {
  rig.channel.receive(flush(1));
  EXPECT_EQ(ask(flush(1)).sense(), 0x0b4e00U);
  EXPECT_TRUE(rig.sent.empty());
}

Data ask_unit(u16 attribute, u32 modifier, u8 method = 1, u8 version = 1) {
  Data mad = Data{1, 6, version, method} + Data(12) + number<u16>(attribute) + Data(2) +
             number<u32>(modifier) + Data(232, 0xee);
  const std::string long_name = std::string(62, 'x') + "é";
  answer_device_management({Guid{0x0002'c903'0000'0010}, 0x2c9, 4119, {"a", "b", long_name}}, mad);
  EXPECT_EQ(mad[3], 0x81);
  return mad;
}

TEST(DeviceManagement, AUnitListsItsControllersAndTheirServices) {
  EXPECT_EQ(slice(ask_unit(0x01, 0), 64, 2), (Data{1, 1}));
  EXPECT_EQ(slice(ask_unit(0x10, 0), 64, 7), (Data{0, 1, 3, 0, 0x11, 0x1f, 0xff}));
  const Data guid = number<u64>(0x0203'c903'0000'0010);
  const Data profile = ask_unit(0x11, 3);
  EXPECT_EQ(slice(profile, 64, 11), (guid + Data{0, 2, 0xc9}));
  EXPECT_EQ(slice(profile, 64 + 28, 8), (Data{1, 0, 0x60, 0x9e, 1, 8, 0, 1}));
  EXPECT_EQ(slice(profile, 64 + 64, 64), Data(62, 'x') + Data(2));
  const Data services = ask_unit(0x12, 3 << 16);
  EXPECT_STREQ(reinterpret_cast<const char*>(&services[64]), "SRP.T10:0002c90300000010");
  EXPECT_EQ(slice(services, 64 + 40, 56), guid + Data(48));
}

TEST(DeviceManagement, EachBadRequestHasItsStatus) {
  for (const auto& [response, status] :
       std::vector<std::pair<Data, u16>>{{ask_unit(0x10, 0, 1, 2), 0x04},
                                         {ask_unit(0x10, 0, 0x12), 0x08},
                                         {ask_unit(0x10, 0, 2), 0x0c},
                                         {ask_unit(0x20, 0), 0x0c},
                                         {ask_unit(0x11, 0), 0x1c},
                                         {ask_unit(0x11, 4), 0x1c},
                                         {ask_unit(0x11, 0x101), 0x1c},
                                         {ask_unit(0x12, 0), 0x1c},
                                         {ask_unit(0x12, 0x4'0000), 0x1c},
                                         {ask_unit(0x12, 0x1'0001), 0x1c},
                                         {ask_unit(0x12, 0x1'0400), 0x1c}}) {
    EXPECT_EQ(load_be<u16>(&response[4]), status);
    EXPECT_EQ(slice(response, 24, 232), Data(232));
  }
}

}  // namespace
}  // namespace uhca::daemon::srp
