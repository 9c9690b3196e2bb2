#include <charconv>
#include <map>

#include "cli/fabric_handle.h"
#include "ipc/management_messages.h"

namespace uhca::cli {
namespace {

// A number, and whatever follows it.
template <class T>
std::optional<std::pair<T, std::string_view>> split_number(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{}) return std::nullopt;
  text.remove_prefix(end - text.data());
  return std::pair{value, text.substr(std::min(text.size(), text.find_first_not_of(' ')))};
}

Result<double> parse_probability(const char* option, const std::string& text) {
  if (text.empty()) return 0;
  const auto [number, unit] = split_number<double>(text).value_or(std::pair{-1.0, ""});
  const double probability = unit == "%" ? number / 100 : number;
  if ((unit.empty() || unit == "%") && probability >= 0 && probability <= 1) return probability;
  return fail(EINVAL, "{} {}: give a probability from 0 to 1, such as 0.01 or 1%", option, text);
}

Result<u64> parse_delay(const std::string& text) {
  if (text.empty() || text == "0") return 0;
  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"ns", 1}, {"us", 1e3}, {"\u00b5s", 1e3}, {"\u03bcs", 1e3}, {"ms", 1e6}, {"s", 1e9}};
  const auto [number, unit] = split_number<double>(text).value_or(std::pair{-1.0, ""});
  for (const auto& [name, nanoseconds] : kUnits) {
    const std::chrono::duration<double, std::nano> delay(number * nanoseconds);
    if (unit == name && number >= 0 && delay <= ipc::kLongestDelay) return delay.count();
  }
  return fail(EINVAL, "--delay {}: give up to {} s with its unit, such as 50us, 2ms or 1s", text,
              ipc::kLongestDelay.count());
}

Result<u64> parse_seed(const std::string& text) {
  if (text.empty()) return ipc::LinkRequest{}.seed;
  const auto parsed = split_number<u64>(text);
  if (parsed && parsed->second.empty()) return parsed->first;
  return fail(EINVAL, "--seed {}: give a whole number", text);
}

class LinkCommand final : public Command {
 public:
  LinkCommand() : Command("link", "Pull, restore, degrade, add or remove cables") {}

  void declare(Parser& parser) override {
    parser.choice("action", {"down", "up", "fault", "add", "remove"}, action_,
                  "What to do to each cable");
    parser.list("ports", "NODE:PORT", ports_, "Either end of a cable, or both ends of one to add");
    parser.option("--rate", "RATE", rate_,
                  "Bring the link up narrower or slower: 1x, QDR or 1xQDR");
    parser.option("--drop", "P", drop_, "Lose this share of the packets, as 0.01 or 1%");
    parser.option("--corrupt", "P", corrupt_, "Flip a bit in this share");
    parser.option("--duplicate", "P", duplicate_, "Deliver this share twice");
    parser.option("--reorder", "P", reorder_, "Let later packets overtake this share");
    parser.option("--delay", "TIME", delay_, "Hold every packet this long, as 50us or 2ms");
    parser.option("--seed", "N", seed_, "The same seed strikes the same packets; 1 by default");
    parser.flag("--clear", clear_, "End the fault");
  }

  Result<int> run() override {
    if (action_.empty() || ports_.empty()) {
      return fail(EINVAL, "name an action and a port, as in: uhca link down leaf0:3");
    }
    const ipc::LinkRequest request = TRY(make_request());
    std::string names;
    for (const std::string& port : ports_) names += port + '\0';
    ipc::Channel channel = TRY(TRY(FabricHandle::join())->connect());
    TRY(channel.call(ipc::Op::kChangeLinks, bytes_of(request), ipc::text_bytes(names)));
    return 0;
  }

 private:
  Result<ipc::LinkRequest> make_request() const {
    using enum ipc::LinkAction;
    const bool degrades = !(drop_ + corrupt_ + duplicate_ + reorder_ + delay_).empty();
    if (!rate_.empty() && action_ != "up" && action_ != "add") {
      return fail(EINVAL, "--rate belongs to `link up` and `link add`");
    }
    if (action_ != "fault") {
      if (degrades || clear_ || !seed_.empty()) {
        return fail(EINVAL, "`link {}` takes no options of a fault: they belong to `link fault`",
                    action_);
      }
      const std::map<std::string, ipc::LinkAction> actions{
          {"down", kDown}, {"up", kUp}, {"add", kAdd}, {"remove", kRemove}};
      ipc::LinkRequest request{actions.at(action_)};
      rate_.copy(request.rate.data(), request.rate.size());
      return request;
    }
    if (degrades == clear_) {
      return fail(EINVAL,
                  "`link fault` takes either --clear, or any of --drop, --corrupt, --duplicate, "
                  "--reorder and --delay");
    }
    return ipc::LinkRequest{.action = clear_ ? kClear : kFault,
                            .drop = TRY(parse_probability("--drop", drop_)),
                            .corrupt = TRY(parse_probability("--corrupt", corrupt_)),
                            .duplicate = TRY(parse_probability("--duplicate", duplicate_)),
                            .reorder = TRY(parse_probability("--reorder", reorder_)),
                            .delay_ns = TRY(parse_delay(delay_)),
                            .seed = TRY(parse_seed(seed_))};
  }

  std::string action_;
  std::vector<std::string> ports_;
  std::string rate_;
  std::string drop_;
  std::string corrupt_;
  std::string duplicate_;
  std::string reorder_;
  std::string delay_;
  std::string seed_;
  bool clear_ = false;
};

}  // namespace

std::unique_ptr<Command> make_link_command() { return std::make_unique<LinkCommand>(); }

}  // namespace uhca::cli
