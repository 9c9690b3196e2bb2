"""Usual mistakes, each made by one of the verbs tests, and what `uhca run --explain` says of it.

Usage: explanations.py UHCA VERBS_TEST PROVIDER_TEST
"""

import re
import subprocess
import sys

# By the test that makes the mistake. X stands for a hexadecimal number.
VERBS_MISTAKES = {
    "States.EveryRequiredAttributeIsChecked": [
        "INIT->RTR: IBV_QP_PATH_MTU is missing from the mask",
    ],
    "States.ThereAreNoShortCutsAndNoDrain": ["RESET->RTR: there is no such transition"],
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
    "Errors.RnrRetriesRunOutAfterTheirTimers": ["no receive posted on host0 QP X"],
    "Errors.RetriesRunOutWhenNobodyAnswers": ["host0 QP X does not exist"],
    "Errors.BadRegistrationsAreRefused": ["need IBV_ACCESS_LOCAL_WRITE too", "is not all mapped"],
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


def unexplained(uhca: str, program: str, mistakes: dict[str, list[str]]) -> list[str]:
    command = [uhca, "run", "--sm", "static", "--explain", "--", program, "--gtest_brief=1"]
    command.append("--gtest_filter=" + ":".join(mistakes))
    printed = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=True).stderr
    print(printed)
    printed = re.sub("0x[0-9a-f]+", "X", printed)
    return [cause for causes in mistakes.values() for cause in causes if cause not in printed]


def main(uhca: str, verbs_test: str, provider_test: str) -> int:
    missing = unexplained(uhca, verbs_test, VERBS_MISTAKES)
    missing += unexplained(uhca, provider_test, PROVIDER_MISTAKES)
    for cause in missing:
        print("not explained:", cause)
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
