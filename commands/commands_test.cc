#include "commands/call.h"
#include "commands/flags.h"
#include "commands/table.h"
#include "tests/expect.h"
#include "tests/graph_text.h"

namespace grapnel::commands {
namespace {

using absl::StatusCode;

OptionValue Text(const char* text) { return {std::string(text)}; }

Status Refusal(const char* command, std::vector<Argument> arguments) {
  const auto model = std::make_shared<const Model>(
      ParseModule("x = Placeholder(dtype=float32, shape=[?,2])\ny = Neg(x)"));
  return Execute(command, {{model}, std::move(arguments)}, Cancellation()).status();
}

TEST(OptionValue, TakesItsOwnTypeOrText) {
  EXPECT_EQ(Must(ToInteger({int64_t{7}}, 0, 9)), 7);
  EXPECT_EQ(Must(ToInteger(Text("7"), 0, 9)), 7);
  EXPECT_FALSE(ToInteger({7.5}, 0, 9).ok());
  EXPECT_FALSE(ToNumber(Text("nan"), 0, 9).ok());
  EXPECT_EQ(Must(ToBytes(Text("1.5 kB"))), 1536);
  EXPECT_EQ(Must(ToBytes({int64_t{1} << 40})), int64_t{1} << 40);
  EXPECT_FALSE(ToBytes(Text("4 parsecs")).ok());
  EXPECT_FALSE(ToBytes(Text("-1")).ok());
  EXPECT_EQ(Must(ToShape(Text("[1x2]"))), (Shape{1, 2}));
  EXPECT_EQ(Must(ToShape({OptionValue::Sizes{-1, 2}})), (Dims{kUnknownDim, 2}));
  EXPECT_EQ(Must(ToShape(Text("(None, ?, -1, 0)"))),
            (Dims{kUnknownDim, kUnknownDim, kUnknownDim, 0}));
  EXPECT_FALSE(ToShape(Text("-2")).ok());
  EXPECT_EQ(Must(ToPartialShape({OptionValue::Sizes{-1, 2}})), (PartialShape{kUnknownDim, 2}));
}

TEST(Commands, EachOptionHasOneFlagInAllOfThem) {
  std::map<std::string, std::string> flags;
  for (const std::unique_ptr<Command>& command : AllCommands()) {
    for (Option& option : command->options.all()) {
      EXPECT_EQ(flags.insert({option.name, option.flag}).first->second, option.flag);
      EXPECT_EQ(command->options.Find(option.name), &option);
      EXPECT_EQ(command->options.Find(option.flag), &option);
      for (const std::string& other : option.excluded) EXPECT_TRUE(command->options.Find(other));
    }
  }
}

TEST(Commands, AnErrorSpellsOptionsAsItsCallerDoes) {
  const auto fails_with = [](const Status& status, const char* text) {
    return FailsWith(status, StatusCode::kInvalidArgument, text);
  };
  EXPECT_TRUE(fails_with(Refusal("check", {{"update", {true}}}), "`update` needs `baseline`"));
  EXPECT_TRUE(fails_with(Refusal("check", {{"--update", {true}}}), "--update needs --baseline"));
  EXPECT_TRUE(fails_with(Refusal("run", {{"batch", {true}}}), "`batch` needs a value"));
  EXPECT_TRUE(
      fails_with(Refusal("run", {{"batch", Text("1")}, {"batch", Text("2")}}), "one value"));
  EXPECT_TRUE(fails_with(Refusal("report", {}), "`output` is required"));
  EXPECT_TRUE(fails_with(Refusal("optimize", {{"measure", {true}}, {"costs", Text("c.pb")}}),
                         "`costs` excludes `measure`"));
}

TEST(FlagSpeller, RespellsOnlyOptions) {
  EXPECT_EQ(FlagSpeller::Standard().Respell(
                "`optimize` with `fetches`, `passes=none`, ` or `inputs=...` (`max_memory`) `"),
            "`optimize` with --fetch, --passes none, ` or --input NAME=FILE.npy (--max-memory) `");
}

TEST(FlagSpeller, SuggestsACommandOnTheSameStep) {
  const workflows::Scenario scenario{.model = {.path = "my model.pb"},
                                     .step = {.shapes = {{"x", {1, 2}}}, .batch = 4}};
  const FlagSpeller& speller = FlagSpeller::Standard();
  EXPECT_EQ(speller.ShellCommand({"optimize", {{"output", "optimized/"}}}, scenario),
            "grapnel optimize 'my model.pb' --shape x=1,2 --batch 4 -o optimized/");
  EXPECT_EQ(speller.ShellCommand({"ab", {{"batch", "32"}, {"simulate"}}}, scenario),
            "grapnel ab 'my model.pb' --shape x=1,2 --batch 32 --simulate");
}

}  // namespace
}  // namespace grapnel::commands
