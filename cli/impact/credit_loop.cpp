#include "cli/impact/credit_loop.h"

namespace uhca::impact {

// A depth-first search has found a cycle when it meets an exit that is on its own stack.
std::vector<u32> find_credit_loop(const Network& network, const Turns& turns) {
  std::vector<u16> ports_tried(turns.size());
  std::vector<bool> on_stack(turns.size());
  std::vector<u32> stack;
  for (u32 start = 0; start < turns.size(); ++start) {
    if (turns[start].none()) continue;
    on_stack[start] = true;
    for (stack = {start}; !stack.empty();) {
      const u32 exit = stack.back();
      const Switch& next = network.switches[network.exits[exit].next];
      if (ports_tried[exit] == next.port_count) {
        on_stack[exit] = false;
        stack.pop_back();
      } else if (const u32 port = ports_tried[exit]++; turns[exit][port]) {
        const u32 awaited = next.first_exit + port;
        if (on_stack[awaited]) return {std::ranges::find(stack, awaited), stack.end()};
        on_stack[awaited] = true;
        stack.push_back(awaited);
      }
    }
  }
  return {};
}

}  // namespace uhca::impact
