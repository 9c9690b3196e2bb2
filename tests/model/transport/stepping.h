// Interrupts a call at a chosen instruction, with x86's trap flag.
#pragma once

#include <functional>

namespace uhca::test {

using Action = std::function<void()>;

// Runs `call`, and asks `due` after each of its instructions. The first time that the answer is
// yes, `interruption` runs as a signal handler would, and the call then goes on at full speed. It
// may stand for whatever others do while the thread is stopped. False if the time never came.
bool interrupt_when(const std::function<bool()>& due, const Action& call,
                    const Action& interruption);

// Runs `call` to its end with an interruption at some instruction. False if it ended before that.
using Interrupter = std::function<bool(const Action& call, const Action& interruption)>;

// Runs `scenario` many times, and gives it an interrupter that strikes later each time. A long
// call, such as an unoptimised one, is interrupted at evenly spaced instructions only.
void at_every_moment(const std::function<void(const Interrupter&)>& scenario);

}  // namespace uhca::test
