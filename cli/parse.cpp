// The one file that includes CLI11, which is slow to compile.
#include "cli/parse.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

namespace uhca::cli {
namespace {

class SubcommandParser final : public Parser {
 public:
  SubcommandParser(CLI::App& app, Command& command)
      : command_(&command), app_(app.add_subcommand(command.name, command.summary)) {
    command.declare(*this);
  }

  void flag(const char* name, bool& target, const char* help) override {
    app_->add_flag(name, target, help);
  }

  void option(const char* name, const char* value_name, std::string& target,
              const char* help) override {
    app_->add_option(name, target, help)->type_name(value_name);
  }

  void optional_value(const char* name, const char* value_name, const char* implied,
                      std::string& target, const char* help) override {
    app_->add_option(name, target, help)
        ->type_name(value_name)
        ->expected(0, 1)
        ->default_str(implied);
  }

  void list(const char* name, const char* value_name, std::vector<std::string>& target,
            const char* help) override {
    app_->add_option(name, target, help)->type_name(value_name);
  }

  void choice(const char* name, std::vector<std::string> choices, std::string& target,
              const char* help) override {
    app_->add_option(name, target, help)->type_name("")->check(CLI::IsMember(std::move(choices)));
  }

  void program(std::vector<std::string>& target) override {
    program_ = &target;
    app_->footer(
        fmt::format("The program comes last: uhca {} [OPTIONS] -- CMD...", app_->get_name()));
  }

  bool chosen() const { return app_->parsed(); }
  bool wants_program() const { return program_ != nullptr; }

  Result<Command*> finish(std::span<char*> program) {
    if (program.empty() == wants_program()) {
      return fail(EINVAL, "{} {}", app_->get_name(),
                  program.empty() ? "needs a program after --" : "runs no program");
    }
    if (wants_program()) program_->assign(program.begin(), program.end());
    return command_;
  }

 private:
  Command* command_;
  CLI::App* app_;
  std::vector<std::string>* program_ = nullptr;
};

}  // namespace

Result<Command*> parse(std::span<const std::unique_ptr<Command>> commands,
                       std::span<char*> arguments) {
  CLI::App app("A user-space driver for ConnectX adapters, and a software InfiniBand fabric",
               "uhca");
  app.set_version_flag("--version", "uhca " UHCA_VERSION);
  app.require_subcommand(0, 1);
  std::vector<SubcommandParser> parsers;
  parsers.reserve(commands.size());
  for (const auto& command : commands) parsers.emplace_back(app, *command);
  // Last, or the subcommands would inherit it.
  app.footer(
      "To begin: uhca run -- ibv_devinfo\n"
      "`uhca COMMAND --help` lists a command's options, and `man uhca` has the rest.");

  const size_t ours = std::ranges::find(arguments, std::string_view("--")) - arguments.begin();
  const auto find_chosen = [&] { return std::ranges::find_if(parsers, &SubcommandParser::chosen); };
  // MPI's launchers spell this option with one dash, which CLI11 would read as `-n p`.
  std::vector<const char*> words(arguments.begin(), arguments.end());
  if (ours > 1 && words[1] == std::string_view("mpirun"))
    std::ranges::replace(words, std::string_view("-np"), "--np");
  try {
    app.parse(static_cast<int>(ours), words.data());
  } catch (const CLI::Success& request) {
    app.exit(request);
    return nullptr;
  } catch (const CLI::ExtrasError& error) {
    const bool misplaced = find_chosen() != parsers.end() && find_chosen()->wants_program();
    return fail(EINVAL, "{} ({})", error.what(),
                misplaced ? "the program goes after --" : "see --help");
  } catch (const CLI::ParseError& error) {
    return fail(EINVAL, "{} (see --help)", error.what());
  }
  if (find_chosen() == parsers.end()) return fail(EINVAL, "a command is needed\n\n{}", app.help());
  return find_chosen()->finish(arguments.subspan(std::min(ours + 1, arguments.size())));
}

}  // namespace uhca::cli
