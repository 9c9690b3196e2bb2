"""--strict: what it finds, which liberties it takes, and how it tells of them."""

import re
import unittest

from harness import SOURCE, STATIC, Case, built

SEEDS = range(1, 21)


def misuses(errors):
    return re.findall(r"(?m)^uhca: misuse: ([\w-]+): (.*)", errors)


class Strict(Case):
    def run_program(self, *words):
        return self.attempt(self.command, "run", *words)


class Findings(Strict):
    def check(self, seeds):
        misuser = built("misuser")
        for name, kinds in map(str.split, self.succeed(misuser).splitlines()):
            for seed in seeds:
                with self.subTest(name, seed=seed):
                    words = (f"--strict={seed}", "--", misuser, name)
                    self.assertEqual(self.run_program(*words, "cured"), (0, "", ""))
                    status, _, errors = self.run_program(*words, "wrong")
                    found = misuses(errors)
                    self.assertEqual((status, ",".join(k for k, _ in found)), (66, kinds), errors)
                    # A member of a group has no request to blame for what it drops.
                    request = "" if "multicast" in name else r" wr_id 4242 \(0x1092\)"
                    for _, text in found:
                        self.assertRegex(text, rf"^(QP|SRQ) 0x\w+{request}: .+; .+ \(host0\[\d+\]")

    def test_each_wrong_program_and_its_cure(self):
        self.environment["PATH"] = "/nowhere"  # Without addr2line they take a tenth of the time.
        self.up().check(SEEDS)

    def test_as_packets(self):
        self.environment["PATH"] = "/nowhere"
        self.up("--capture", "packets").check(SEEDS[:2])

    def test_the_manual_has_every_kind(self):
        kinds = re.search("there are (.*)", self.refusal("up", "--strict", "--strict-ignore=x"))[1]
        tested = {
            k for line in self.succeed(built("misuser")).split()[1::2] for k in line.split(",")
        }
        documented = re.findall(r"(?m)^\| `([a-z-]+)` \|", (SOURCE / "docs/strict.md").read_text())
        self.assertEqual(set(kinds.split(", ")), tested)
        self.assertEqual(set(documented), tested)


class Liberties(Strict):
    SOMETIMES = (
        "reads-late completes-late shows-receive-late sends-before-read writes-before-read"
    ).split()

    def setUp(self):
        super().setUp()
        self.up()

    def observe(self, *options, slow=()):
        status, output, errors = self.run_program(*options, "--", built("observer"), *slow)
        self.assertIn(status, (0, 66), errors)
        return dict(map(str.split, output.splitlines()))

    def test_the_card_takes_each_liberty_but_keeps_its_promises(self):
        seen = self.observe("--strict", slow=["all"])
        for liberty in self.SOMETIMES:
            self.assertEqual(set(seen[liberty]), {"0", "1"}, liberty)
        for always in (
            "drops-datagram",
            "runs-rnr-timer",
            "reaches-a-sleeper",
            "reaches-a-spinner",
        ):
            self.assertEqual(set(seen[always]), {"1"}, always)
        self.assertEqual(set(seen["passes-fence"]), {"0"})

    def test_by_default_it_takes_none(self):
        seen = self.observe(slow=["all"])
        for liberty in (*self.SOMETIMES, "drops-datagram"):
            self.assertEqual(set(seen[liberty]), {"0"}, liberty)

    def test_the_same_seed_takes_the_same_liberties(self):
        self.start("sh", "-c", "while :; do :; done")  # A busy machine must make no difference.
        outcomes = set()
        for seed in SEEDS:
            first = self.observe(f"--strict={seed}")
            self.assertEqual(self.observe(f"--strict={seed}", "--node", "host1"), first, seed)
            outcomes.add(str(first))
        self.assertEqual(len(outcomes), len(SEEDS))


class Reports(Strict):
    def wrong(self, name="changed-rc"):
        return (built("misuser"), name, "wrong")

    def test_a_line_names_the_calls_and_a_repeat_is_counted(self):
        status, _, errors = self.run_program(*STATIC, "--strict=5", "--", built("misuser"), 0)
        self.assertEqual((status, len(misuses(errors))), (66, 1), errors)
        self.assertRegex(errors, r"; posted in uhca::test::try_post at .*, from ")
        self.assertRegex(errors, r"uhca: 100 times: changed-buffer; posted in ")
        self.assertIn("exiting with 66: --strict=5 has 1 finding\n", errors)

    def test_the_line_of_a_free(self):
        errors = self.run_program(*STATIC, "--strict", "--", *self.wrong("freed-receive"))[2]
        line = int(re.search(r"; freed in .*? at misuser\.cpp:(\d+), from ", errors)[1])
        source = (SOURCE / "tests/model/strict/misuser.cpp").read_text().splitlines()
        self.assertIn("std::free(block)", source[line - 1])

    def test_the_readme_shows_a_real_line(self):
        errors = self.run_program(*STATIC, "--strict", "--", *self.wrong())[2]
        ((kind, text),) = misuses((SOURCE / "README.md").read_text())
        rule = re.search(r"wr_id 7(: .* \(host0\[)", text)[1]
        self.assertRegex(errors, rf"{kind}: QP 0x12 wr_id .*{re.escape(rule)}")

    def test_a_failing_program_keeps_its_status(self):
        status, _, errors = self.run_program(*STATIC, "--strict", "--", built("misuser"), 3)
        self.assertEqual((status, len(misuses(errors))), (3, 1), errors)

    def test_a_kind_is_switched_off_by_name(self):
        words = (*STATIC, "--strict", "--strict-ignore")
        program = ("--", *self.wrong("many-reads"))
        status, _, errors = self.run_program(*words, "depth-mismatch", *program)
        self.assertEqual((status, [k for k, _ in misuses(errors)]), (66, ["too-many-reads"]))
        both = "depth-mismatch,too-many-reads"
        self.assertEqual(self.run_program(*words, both, *program), (0, "", ""))

    def test_without_strict_nothing_is_said(self):
        self.assertEqual(self.run_program(*STATIC, "--", *self.wrong()), (0, "", ""))

    def test_an_inner_run_prints_and_the_outer_one_fails_too(self):
        inner = ("sh", "-c", '"$@"; echo $?', "sh", self.command, "run", "--node", "host1", "--")
        status, output, errors = self.run_program(*STATIC, "--strict", "--", *inner, *self.wrong())
        self.assertEqual((status, output, len(misuses(errors))), (66, "66\n", 1), errors)
        self.assertIn("(host1[", errors)

    def test_a_standing_fabric_blames_only_the_guilty_run(self):
        self.up("--strict=3", "--strict-ignore", "no-receive")
        innocent = self.start_on("host0", "cat")
        status, _, errors = self.run_program("--", *self.wrong())
        self.assertEqual((status, len(misuses(errors))), (66, 1), errors)
        self.assertIn("--strict=3", errors)
        self.assertEqual(self.run_program("--", *self.wrong("late-ud-receive")), (0, "", ""))
        self.assertEqual((innocent.communicate()[0], innocent.returncode), ("", 0))

    def test_a_program_with_no_run_prints_for_itself(self):
        variables = self.up("--strict").uhca("env", "--plain").splitlines()
        status, _, errors = self.attempt("env", *variables, built("misuser"), 0)
        self.assertEqual((status, len(misuses(errors))), (0, 1), errors)
        self.assertRegex(errors, r"posted in .*misuser\+0x\w+\)\nuhca: 99 more ")
        self.assertIn("misuse: changed-buffer", self.status()["explanations"][-1]["cause"])

    def test_the_program_outlives_a_shortage_of_memory(self):
        outcome = self.run_program(*STATIC, "--strict", "--", built("misuser"), "starve")
        self.assertEqual(outcome, (0, "", "uhca: --strict is out of memory, and checks no more\n"))

    def test_bad_options(self):
        run = ("run", *STATIC)
        self.assertIn("'x' is no seed", self.refusal(*run, "--strict=x", "--", "true"))
        self.assertIn("goes with --strict", self.refusal(*run, "--strict-ignore=a", "--", "true"))
        self.assertIn("needs a software card", self.refusal("up", "--strict", "--vfio", "0:0.0"))
        self.environment["UHCA_STRICT"] = "yes"
        self.assertIn("UHCA_STRICT: 'yes' is no seed", self.refusal(*run, "--", "true"))


class Verbs(Strict):
    def test_verbs(self):
        status, output, errors = self.run_program(*STATIC, "--strict", "--", built("verbs_test"))
        self.assertEqual(status, 66, output + errors)
        on_purpose = set("access-mismatch cq-overflow mtu-mismatch no-receive psn-mismatch".split())
        self.assertEqual({kind for kind, _ in misuses(errors)}, on_purpose, errors)


if __name__ == "__main__":
    unittest.main()
