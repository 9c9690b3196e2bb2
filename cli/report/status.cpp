#include <cstdio>

#include "cli/report/fetch.h"
#include "cli/report/render.h"

namespace uhca::cli {
namespace {

bool write_whole(std::FILE* file, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), file) == text.size() && std::fflush(file) == 0;
}

class StatusCommand final : public Command {
 public:
  StatusCommand()
      : Command("status", "Show nodes, ports, clients, their objects and why things failed") {}

  void declare(Parser& parser) override {
    parser.flag("--all", all_, "Show every row of long tables");
    parser.flag("--json", json_, "Print everything as JSON");
    parser.option("--svg", "FILE", svg_file_, "Draw the fabric, with link states and traffic");
  }

  Result<int> run() override {
    const status::Report whole = TRY(fetch_report(*TRY(FabricHandle::join())));
    if (!svg_file_.empty()) {
      TRY(save_drawing(TRY(render_svg(whole))));
      if (!json_) return 0;
    }
    const std::string text = json_ ? render_json(whole) : render_text(whole, all_);
    if (!write_whole(stdout, text)) return fail_errno("cannot write the status");
    return 0;
  }

 private:
  Result<> save_drawing(const std::string& svg) const {
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(svg_file_.c_str(), "we"),
                                                               std::fclose);
    if (!file || !write_whole(file.get(), svg)) {
      return fail_errno("--svg: cannot write {}", svg_file_);
    }
    return {};
  }

  bool all_ = false;
  bool json_ = false;
  std::string svg_file_;
};

}  // namespace

std::unique_ptr<Command> make_status_command() { return std::make_unique<StatusCommand>(); }

}  // namespace uhca::cli
