#!/bin/bash
# usage: selftest_test.sh UHCA
# uhca selftest on plain, awkward and broken cards, and what the hardware commands say to bad input.
set -euo pipefail
uhca=$1
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
export UHCA_FABRIC=$scratch/fabric

# usage: expect STATUS PATTERN ARGUMENT...
expect() {
  local status=0 output
  output=$("$uhca" "${@:3}" 2>&1) || status=$?
  if [[ $status != "$1" ]] || ! grep -qE -- "$2" <<<"$output"; then
    printf 'uhca %s: status %s, where %s and "%s" were expected\n%s\n' "${*:3}" "$status" "$1" "$2" "$output"
    exit 1
  fi
}

for quirks in "" vf late=300,pages=1,small,deferred; do
  expect 0 "^ok +a bad key is refused" selftest --quirks "$quirks" --report "$scratch/report"
  grep -q "^INIT2RTR_QP qpn=.* qpc.primary_address_path.rlid=0x1 " "$scratch/report"
  grep -q "^DISABLE_HCA ->$" "$scratch/report"
done
for quirks in ethernet cx6dx,vf; do
  expect 0 "^port 1: state 4, MAC 00:02:c9:" selftest --quirks "$quirks" --report "$scratch/report"
  grep -q "^INIT2RTR_QP qpn=.* qpc.primary_address_path.udp_sport=" "$scratch/report"
done
expect 1 "FAIL +bring-up.*fatal error" selftest --quirks crash=INIT_HCA --report "$scratch/report"
expect 1 "FAIL +teardown" selftest --quirks crash=TEARDOWN_HCA --report "$scratch/report"
expect 125 "cannot write the report" selftest --report "$scratch/no/report"
expect 125 "No space left" selftest --report /dev/full

expect 125 "'../..' is no PCI address" doctor ../..
expect 125 "no PCI device at ffff:ff:1f.7" doctor FFFF:FF:1F.7
expect 125 "no PCI device at ffff:ff:1f.7" up --vfio ffff:ff:1f.7
expect 125 "say which driver" vm -- true
expect 125 "cannot write" vm --driver linux --trace "$scratch/no/trace" -- true
