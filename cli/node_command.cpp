#include <map>

#include "base/text.h"
#include "cli/fabric_handle.h"
#include "ipc/management_messages.h"

namespace uhca::cli {
namespace {

class NodeCommand final : public Command {
 public:
  NodeCommand()
      : Command("node", "Power switches and hosts off and on, or set their counters and sensors") {}

  void declare(Parser& parser) override {
    parser.choice("action", {"off", "on", "reboot", "set"}, action_, "What to do");
    parser.list("nodes", "NODE", words_,
                "The nodes; for set, one NODE[:PORT] and then settings such as symbol_error=12, "
                "description=TEXT, temperature=95, fan0=failed, psu1=absent or led=on");
  }

  Result<int> run() override {
    using enum ipc::NodeAction;
    if (action_.empty() || words_.empty()) {
      return fail(EINVAL, "name an action and a node, as in: uhca node off spine0");
    }
    const std::map<std::string, ipc::NodeAction> actions{
        {"off", kOff}, {"on", kOn}, {"reboot", kReboot}, {"set", kSet}};
    std::string words;
    for (const std::string& word : words_) words += word + '\0';
    ipc::Channel channel = TRY(TRY(FabricHandle::join())->connect());
    const ipc::Answer answer =
        TRY(channel.call(ipc::Op::kChangeNodes, bytes_of(ipc::NodeRequest{actions.at(action_)}),
                         ipc::text_bytes(words)));
    for (std::string_view remarks = answer.text(); !remarks.empty();)
      report(take_until(remarks, "\n"));
    return 0;
  }

 private:
  std::string action_;
  std::vector<std::string> words_;
};

}  // namespace

std::unique_ptr<Command> make_node_command() { return std::make_unique<NodeCommand>(); }

}  // namespace uhca::cli
