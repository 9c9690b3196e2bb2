// These load what people really have: each form of ibnetdiscover's, as sessions and editors leave
// it.
#include <gtest/gtest.h>

#include "base/text.h"
#include "model/network/topology/noise.h"
#include "model/network/topology/statements.h"

namespace uhca::model {
namespace {

constexpr std::string_view kPlainDump = R"(#
# Initiated from node 0000000000000020 port 0000000000000021

switchguid=0x100(100)
Switch	4 "S-0000000000000100"		# "edge ' - ' # "1"" base port 0 lid 19 lmc 0
[1]	"H-0000000000000010"[1](11) 		# "a HCA-1" lid 41 4xXDR
[2]	"H-0000000000000020"[1](21) 		# "b HCA-1" lid 42 2xHDR
[3]	"H-0000000000000010"[2](12) 		# "a HCA-1" lid 43 4xXDR

caguid=0x10
Ca	2 "H-0000000000000010"		# "a HCA-1"
[1](11) 	"S-0000000000000100"[1]		# lid 41 lmc 0 "edge ' - ' # "1"" lid 19 4xXDR
[2](12) 	"S-0000000000000100"[3]		# lid 43 lmc 0 "edge ' - ' # "1"" lid 19 4xXDR

caguid=0x20
Ca	1 "H-0000000000000020"		# "b HCA-1"
[1](21) 	"S-0000000000000100"[2]		# lid 42 lmc 0 "edge ' - ' # "1"" lid 19 2xHDR
)";

constexpr std::string_view kListOfPorts =
    R"(CA    43  2 0x0000000000000012 4x XDR - SW    19  3 0x0000000000000100 ( 'a HCA-1' - 'edge ' - ' # "1"' )
CA    41  1 0x0000000000000011 4x XDR - SW    19  1 0x0000000000000100 ( 'a HCA-1' - 'edge ' - ' # "1"' )
SW    19  4 0x0000000000000100 4x ???                                    'edge ' - ' # "1"'
SW    19  3 0x0000000000000100 4x XDR - CA    43  2 0x0000000000000012 ( 'edge ' - ' # "1"' - 'a HCA-1' )
SW    19  2 0x0000000000000100 2x HDR - CA    42  1 0x0000000000000021 ( 'edge ' - ' # "1"' - 'b HCA-1' )
SW    19  1 0x0000000000000100 4x XDR - CA    41  1 0x0000000000000011 ( 'edge ' - ' # "1"' - 'a HCA-1' )
CA    42  1 0x0000000000000021 2x HDR - SW    19  2 0x0000000000000100 ( 'b HCA-1' - 'edge ' - ' # "1"' )
)";

std::string with_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result(text);
  for (size_t at = 0; (at = result.find(from, at)) != std::string::npos; at += to.size())
    result.replace(at, from.size(), to);
  return result;
}

Topology loaded(std::string_view text, bool keep_lids = false) {
  const auto topology = parse_topology(text, "f", {keep_lids});
  EXPECT_TRUE(topology) << topology.error().message;
  return topology.value_or(default_topology());
}

// Returns the refusal, or else the warnings.
std::string complaints(std::string_view text, bool keep_lids = false) {
  std::string warnings;
  const auto topology =
      parse_topology(text, "f", {keep_lids, [&](std::string_view each) { warnings += each; }});
  return topology ? warnings : topology.error().message;
}

TEST(Dumps, TheListOfPortsIsTheSameFabric) {
  EXPECT_TRUE(loaded(kListOfPorts) == loaded(kPlainDump));
  EXPECT_TRUE(loaded(kListOfPorts, true) == loaded(kPlainDump, true));
  EXPECT_TRUE(loaded(std::string(kListOfPorts) + std::string(kPlainDump)) == loaded(kPlainDump));
  EXPECT_EQ(to_string(loaded(kListOfPorts).nodes[0].ports[1].rate), "4xXDR");
}

TEST(Dumps, HostsOfOneDescriptionStayApartInAListOfPorts) {
  const Topology topology = loaded(
      "SW 1 2 0x100 4x EDR - CA 3 2 0x52 ( 's' - 'localhost' )\n"
      "SW 1 1 0x100 4x EDR - CA 2 1 0x41 ( 's' - 'localhost' )\n");
  EXPECT_EQ(topology.nodes.size(), 3U);
}

TEST(Dumps, NoiseAroundAndInsideChangesNothing) {
  for (const char* noise : {
           "=~=~=~=~=~=~=~=~=~=~=~= PuTTY log 2024.03.01 09:00:00 =~=~=~=~=~=~=~=~=~=~=~=",
           "Script started on 2024-03-01 09:00:00+00:00 [TERM=\"xterm\" TTY=\"/dev/pts/0\"]",
           "[admin@login ~]$ sudo ibnetdiscover | tee \"dump\"",
           "\033]0;root@n1: ~\a\033[01;32mroot@n1\033[00m:~# ibnetdiscovr\b \ber\033[?2004l",
           "[sudo] password for admin:",
           "[1]+  Done                    ibnetdiscover",
           "[1] 4711",
           "[  OK  ] Started OpenSM.",
           "[ 1234.567890] mlx5_core 0000:3b:00.0: Port module event",
           "Switch to the new login nodes by 1 May. \"Thank you\"",
           "Switch 2 is down for maintenance",
           "Do not run jobs here",
           "TERM=xterm",
           "CA 'mlx5_0'",
           "Ca\t: 0x0000000000000010 ports 2 \"a HCA-1\"",
           "ibwarn: [2833] mad_rpc: _do_madrpc failed; dport (DR path slid 0; dlid 0; 0,0)",
           "src/query_smp.c:199; umad (DR path slid 0; dlid 0; 0,1 Attr 0x11:0) bad status 110",
           "DR path slid 0; dlid 0; 0,1 -> new remote Switch {100} portnum 0 base lid 1-1\"e\"",
       }) {
    for (const std::string_view dump : {kPlainDump, kListOfPorts}) {
      const std::string text =
          noise + with_all("\n" + std::string(dump), "\n", fmt::format("\n{}\n", noise));
      EXPECT_TRUE(loaded(text) == loaded(dump)) << noise;
    }
  }
}

TEST(Dumps, ColoursEncodingsAndLineEndingsChangeNothing) {
  std::string utf16 = "\xff\xfe";
  for (const char c : with_all(kPlainDump, "\n", "\r\n")) utf16 += {c, '\0'};
  for (const std::string& text :
       {utf16, with_all(kPlainDump, "\n", "\r\r\n"), with_all(kListOfPorts, " ", "\u00a0"),
        with_all(kPlainDump, "\n", "\n\ufeff"),
        with_all(kPlainDump, "lid", "\033[01;31m\033[Klid\033[m\033[K")}) {
    EXPECT_TRUE(loaded(text) == loaded(kPlainDump));
  }
  for (const char* ending : {"\n", "\r", "\r\n", "\r\r\n", "\n\r"})
    EXPECT_EQ(complaints(with_all("#\n\nHca 0 \"a\"\n", "\n", ending)).substr(0, 4), "f:3:");
}

TEST(Dumps, AMistypedLineIsRefusedByNumber) {
  for (const char* line :
       {"Swich 8 \"s\"",
        "Switch \"s\"",
        "Switch 8 s",
        "Switch 8 's'",
        "Switch eight \"s\"",
        "Hca 1 \u201cc\u201d",
        "witch\t8 \"S-0000000000000200\"",
        "1] \"a\"[1]",
        "[1 \"a\"[1]",
        "[l] \"a\"[1]",
        "(1) \"a\"(1)",
        "[1] a[1]",
        "[1] \"a\"",
        "[1]",
        "[1] \"a\"[1] q=1",
        "swichguid=0x200",
        "caguid=zz",
        "caguid 0x30",
        "vendid=",
        "include \"more.net\"",
        "< [4]\t\"H-0000000000000030\"[1](31)",
        "lid 19 4xHDR",
        "SX 19 4 0x0000000000000100 4x ??? 'edge'",
        "SW 19 4 0x00000000000001",
        "CA 4 1 0x0000000000000031 3x EDR - SW 19 4 0x0000000000000100 ( 'c' - 'edge' )"}) {
    EXPECT_EQ(complaints(std::string(kPlainDump) + line).substr(0, 5), "f:18:") << line;
  }
  EXPECT_EQ(complaints("Hca 1 \"a\"\nand b\n").substr(0, 13), "f:2: expected");
  EXPECT_EQ(complaints("$ cat f\nHca 1 \"a\"\n$ exit\nlogout\n"), "");
}

TEST(Dumps, NoSlipOfOneKeyTurnsALineIntoNoise) {
  const std::string lines = std::string(kPlainDump) + std::string(kListOfPorts) +
                            "vendid=0x2c9\nSwitch 8 \"s\"\n[1] \"a\"[1]\nHca 1 \"a\"";
  for (std::string_view rest = lines; !rest.empty();) {
    const std::string_view line = take_until(rest, "\n");
    for (size_t at = 0; at < line.size() && !line.starts_with('#'); ++at) {
      for (const char* key : {"", "q", "7", " ", "-", "]", "\""}) {
        for (const size_t replaced : {0, 1}) {
          const std::string slip = std::string(line).replace(at, replaced, key);
          EXPECT_TRUE(read_statement(slip) || judge_stray_line(slip, true) == StrayLine::kFabric)
              << slip;
        }
      }
    }
  }
}

TEST(Dumps, WhatHoldsNoFabricSaysWhy) {
  EXPECT_TRUE(complaints("$ ibnetdiscover -l\nCa\t : 0x0000000000000010 ports 1 devid 0x0 \"a\"")
                  .starts_with("f:2: this list of nodes has no cables"));
  EXPECT_TRUE(complaints("bash: ibnetdiscover: command not found")
                  .starts_with("f:1: the file has no node"));
  EXPECT_TRUE(complaints(kPlainDump.substr(0, kPlainDump.find("caguid=0x20")))
                  .ends_with("a part of the dump is missing"));
}

TEST(Dumps, ARateThatTheToolDidNotKnowIsTakenFromTheOtherEndOrWarnedOf) {
  EXPECT_TRUE(loaded(with_all(kPlainDump, "42 2xHDR", "42 ??HDR")) == loaded(kPlainDump));
  EXPECT_EQ(complaints(with_all(kPlainDump, "2xHDR", "4x???")),
            "f:7: the dump does not know this cable's rate, so it runs at 4xEDR");
  EXPECT_TRUE(complaints(with_all(kPlainDump, "42 2xHDR", "42 4xHDR"))
                  .starts_with("f:7: the ends of this cable"));
  const std::string lopsided =
      with_all(with_all(kPlainDump, "42 2xHDR", "42 4xQDR"), "2xHDR", "4xFDR10");
  EXPECT_EQ(to_string(loaded(lopsided).nodes[0].ports[2].rate), "4xFDR10");
}

// The first release passed over any comment, so such files must still load.
TEST(Dumps, ADamagedCommentIsAWarningUnlessItsLidsAreWanted) {
  for (const auto& [from, to] : {std::pair{"lid 19 2xHDR", "lid 19 2xHDX"},
                                 {"lid 19 2xHDR", "lid l9 2xHDR"},
                                 {"\"edge ' - ' # \"1\"\" lid 19 2xHDR", "\"ed"},
                                 {"base port 0 lid 19 lmc 0", "base of rack 3"}}) {
    const std::string text = with_all(kPlainDump, from, to);
    EXPECT_TRUE(loaded(text) == loaded(kPlainDump)) << to;
    EXPECT_TRUE(complaints(text).contains(to)) << to;
    EXPECT_FALSE(parse_topology(text, "f", {.keep_lids = true})) << to;
  }
}

TEST(Dumps, WhatAPersonAddsToACommentIsPassedOver) {
  const std::string text = with_all(kPlainDump, "2xHDR", "2xHDR 2x10m HDR cable, was 4xQDR");
  EXPECT_TRUE(loaded(text, true) == loaded(kPlainDump, true));
  EXPECT_EQ(complaints(text), "");
  EXPECT_EQ(complaints("Hca 1 \"a\"\nChassis A\nHostname a.example\n"), "");
  EXPECT_TRUE(loaded("Hca 1 \"a\u00a0b\"").find_node("a\u00a0b"));
}

TEST(Dumps, TwoRailsJoinAtTheirHostsAndMayRepeatLids) {
  const auto rail = [](int port) {
    return fmt::format(
        "Switch 2 \"S-000000000000010{0}\" # \"rail{0}\" base port 0 lid 1 lmc 0\n"
        "Ca 2 \"H-0000000000000010\" # \"a\"\n"
        "[{0}](1{0}) \"S-000000000000010{0}\"[1] # lid 2 lmc 0 \"rail{0}\" lid 1 4xEDR\n",
        port);
  };
  const Topology topology = loaded(rail(1) + rail(2), true);
  ASSERT_EQ(topology.nodes.size(), 3U);
  EXPECT_EQ(topology.nodes[1].ports[2].peer, (PortId{NodeId{2}, 1}));
  EXPECT_EQ(topology.nodes[1].ports[2].lid, Lid{2});
  EXPECT_TRUE(
      complaints(rail(1) + with_all(rail(2), "\"a\"", "\"b\"")).contains("already declared"));
}

TEST(Dumps, GroupingLeavesOutTheRouterOfAChassis) {
  const std::string cable =
      "Switch 2 \"S-0000000000000200\" # \"s\"\n[1] \"R-0000000000000300\"[8](308) # \"s/RT\" lid "
      "9 4xNDR\n";
  const Topology topology = loaded("Chassis 1 (guid 0x200)\n" + cable + std::string(kPlainDump));
  EXPECT_EQ(topology.nodes.back().kind, NodeKind::kRouter);
  EXPECT_EQ(topology.nodes.back().name, "s/RT");
  EXPECT_TRUE(complaints(cable + std::string(kPlainDump)).contains("is not declared"));
}

TEST(Dumps, IbsimsSettingsAreMasks) {
  for (const auto& [settings, rate] : {std::pair{"s=1", "4xSDR"},
                                       {"s=3", "4xDDR"},
                                       {"s=0", "4xQDR"},
                                       {"w=1\ts=4", "1xQDR"},
                                       {"s=4 w=2", "4xQDR"},
                                       {"w=3", "4xEDR"},
                                       {"e=7 w=16", "2xHDR"},
                                       {"s=7 e=1 w=0x1f", "12xFDR"},
                                       {"w=2", "2xEDR"},
                                       {"w=4", "4xEDR"},
                                       {"w=8", "8xEDR"}}) {
    const Topology topology =
        loaded(fmt::format("Hca 1 \"a\"\n[1] \"b\"[1] {}\nHca 1 \"b\"", settings));
    EXPECT_EQ(to_string(topology.nodes.at(1).ports[1].rate), rate) << settings;
  }
}

TEST(Dumps, LidsAreKeptOnlyOnRequest) {
  EXPECT_EQ(loaded(kPlainDump).nodes[1].ports[1].lid, Lid{});
  EXPECT_EQ(loaded(kPlainDump).first_host(), NodeId{1});
  const Topology topology = loaded(kPlainDump, true);
  EXPECT_EQ(topology.nodes[0].ports[0].lid, Lid{19});
  EXPECT_EQ(topology.nodes[1].ports[2].lid, Lid{43});
  EXPECT_EQ(topology.first_host(), NodeId{2});
}

TEST(Dumps, LidsThatCannotBeKeptAreRefused) {
  const auto changed = [](const char* from, const char* to) {
    const std::string text = with_all(kPlainDump, from, to);
    EXPECT_EQ(complaints(text), "");
    return complaints(text, true);
  };
  EXPECT_TRUE(
      changed("lid 42", "lid 41")
          .starts_with("f:7: \"b HCA-1\"[1] has LID 41, which \"a HCA-1\"[1] has on line 6"));
  EXPECT_TRUE(changed("42 lmc 0", "42 lmc 1").starts_with("f:8: \"a HCA-1\"[2] has LID 43, which"));
  EXPECT_TRUE(
      changed("41 lmc 0", "41 lmc 1").starts_with("f:12: \"a HCA-1\"[1] has LID 41 with LMC 1"));
  EXPECT_TRUE(changed("lid 42", "lid 49152").ends_with("a port's LID is from 1 to 49151"));
  EXPECT_EQ(changed("lid 42 lmc", "lid 44 lmc"),
            "f:17: \"b HCA-1\"[1] has LID 44 here, but 42 on line 7");
  EXPECT_EQ(changed("lid 42", "lid 65535"),
            "f: \"b HCA-1\"[1] has no LID to keep, so it gets a new one");
  EXPECT_TRUE(complaints("Hca 1 \"a\"", true).starts_with("--keep-lids: f has no LIDs"));
}

}  // namespace
}  // namespace uhca::model
