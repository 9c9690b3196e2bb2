"""Usual mistakes, each made by a verbs test, and what `uhca run --explain` says of them."""

import re
import unittest

from harness import STATIC, Case, built

# By the test that makes the mistake. X stands for a hexadecimal number.
VERBS_MISTAKES = {
    "States.EveryRequiredAttributeIsChecked": [
        "INIT->RTR: IBV_QP_PATH_MTU is missing from the mask",
    ],
    "States.ThereAreNoShortCuts": ["RESET->RTR: there is no such transition"],
    "Objects.AnObjectInUseIsBusyAndStillWorks": ["destroy_cq X: it is still in use by QPs"],
    "Errors.AFullSendQueueTakesTheStartOfAChain": ["post_send QP X: the queue is full"],
    "Errors.MalformedRequestsAreRefusedAndHarmNothing": [
        "40 SGEs are more than the queue's limit of 3",
        "2000 inline bytes are more than the QP's max_inline_data",
    ],
    "Errors.ABadLocalKeyOrRangeIsAProtectionError": [
        "lkey X names no registered memory",
        "lkey X belongs to another PD",
    ],
    "Errors.ABadRemoteKeyRangeOrRightIsAnAccessError": [
        "100 bytes at X lie outside rkey X, which covers 4096 bytes at X",
        "rkey X was registered without IBV_ACCESS_REMOTE_WRITE",
    ],
    "Errors.AQpGrantsOnlyTheRightsInItsAccessFlags": [
        "qp_access_flags lack IBV_ACCESS_REMOTE_WRITE",
    ],
    "Errors.AnUnalignedAtomicIsAnInvalidRequest": ["atomic address X is not a multiple of 8"],
    "Errors.AReceiveThatIsTooShortFailsAtBothEnds": ["the receive holds 100 bytes"],
    "UnequalMtus.AWriteOfLargerPacketsIsAnAccessErrorAtTheResponder": [
        "a packet of 4096 bytes exceeds this QP's path MTU of 1024",
        "its path MTU is 1024, and this QP's is 4096",
    ],
    "Errors.RnrRetriesRunOutAfterTheirTimers": ["no receive posted on host0 QP X"],
    "Errors.RetriesRunOutWhenNobodyAnswers": ["host0 QP X does not exist"],
    "Errors.BadRegistrationsAreRefused": ["need IBV_ACCESS_LOCAL_WRITE too", "is not all mapped"],
    "Paging.ObeysMprotect": ["200 bytes at X are paged on demand, and not all mapped for writing"],
    "Datagrams.AWrongQkeyOrQpIsDroppedInSilence": ["Q_Key X does not match the QP's X"],
    "Events.AnOverrunIsFatalToTheCq": ["CQ X has overrun"],
    "Events.DestroyWaitsForTheAcknowledgementOfAnEventThatWasRead": [
        "1 unacknowledged events; call ibv_ack_cq_events",
    ],
}
PROVIDER_MISTAKES = {
    "Provider.PostsInTheWrongStateOrOfTheWrongKindAreRefused": [
        "post_send QP X: the QP has not reached RTS",
        "post_recv QP X: the QP is in RESET",
        "if it has an SRQ, post to that",
    ],
}


class Explanations(Case):
    def check(self, program, mistakes):
        words = (built(program), "--gtest_filter=" + ":".join(mistakes))
        status, output, errors = self.attempt(
            self.command, "run", *STATIC, "--explain", "--", *words
        )
        self.assertEqual(status, 0, output + errors)
        said = re.sub("0x[0-9a-f]+", "X", errors)
        missing = [cause for causes in mistakes.values() for cause in causes if cause not in said]
        self.assertEqual(missing, [], errors)

    def test_verbs(self):
        self.check("verbs_test", VERBS_MISTAKES)

    def test_provider(self):
        self.check("provider_test", PROVIDER_MISTAKES)

    def explained(self, script):
        run = (self.command, "run", *STATIC, "--explain", "--", "sh", "-c", script)
        return self.attempt(*run)[2].splitlines()

    def test_probes_are_folded(self):
        said = self.explained("LSAN_OPTIONS=detect_leaks=0 fi_info -p verbs")  # It closes nothing.
        said = [line for line in said if "rdma_bind_addr" not in line]  # They vary by machine.
        self.assertEqual(len(said), 1, said)
        self.assertRegex(said[0], r"max_inline_data is at most 972, not 1024 \(and \d+ more like")

    def test_repeats_are_counted(self):
        said = self.explained("for _ in 1 2 3 4; do ibv_rc_pingpong -r 99999999 2>/dev/null; done")
        self.assertEqual(len(said), 2, said)
        self.assertRegex(said[0], r"^uhca: host0\[\d+\]: create_cq: ")
        self.assertEqual(said[1], "uhca: 4 times: " + said[0].split(": ", 2)[2])


if __name__ == "__main__":
    unittest.main()
