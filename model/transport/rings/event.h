// Arming a CQ, and raising its completion event.
//
// An event usually takes the way that a card's does: the daemon writes an EQE, and the driver's
// owner passes it on to the program's channel. That wakes two processes in turn. So a program that
// blocks on its channel sleeps on its CQs' Arming words instead, which it marks *awaited*. The
// sender then disarms the CQ itself, marks the event *untaken*, and wakes the program.
//
// Invariant: whoever clears `untaken` delivers the event, so it arrives once. That is the program,
// or else the daemon, which the sender has asked to look at its next tick. The mark `awaited` is
// only advice, and stays between two waits. If a program does not come for its event, it may be
// polling the channel. So the daemon clears the mark, and the program must then sit out some waits,
// the more the oftener that happens.
#pragma once

#include "model/transport/rings/completion.h"

namespace uhca::model {

// Says whether an armed CQ owes its event.
bool event_due(const Cq& cq, Arming arming, u32 producer);

// Serves a CQ doorbell. `stored` holds the bytes of the store.
void arm_cq(Worker& worker, AdapterState& adapter, u32 uar, u64 stored);

// Sends the event of a CQ that has had `producer` CQEs, if one is due.
void raise_event(Worker& worker, AdapterState& adapter, Cq& cq, u32 producer);

// The daemon calls this when it has disarmed or destroyed a CQ that is awaited.
void wake_waiters(Cq& cq);

// The daemon calls this to take an event that its program has left. Returns whether it has.
bool take_neglected_event(Worker& worker, AdapterState& adapter, Cq& cq);

// These three serve the functions of hw::UarTrap that have the same names.
hw::EventState look_for_event(DeathFlag& alarm, Cq& cq, u32 uar, u32 from_eq,
                              hw::EventSleep* sleep);
bool take_event(Cq& cq);
// This wakes nobody. It returns whether the CQ was awaited.
bool stop_awaiting(Worker& worker, AdapterState& adapter, Cq& cq);

}  // namespace uhca::model
