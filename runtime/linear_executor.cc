// Runs LinearCode on the calling thread.
#include <algorithm>

#include "runtime/arena.h"
#include "runtime/executor.h"
#include "runtime/handles.h"
#include "runtime/linear_code.h"
#include "runtime/loop_cache.h"
#include "runtime/recycler.h"
#include "runtime/trace_recorder.h"

namespace grapnel {
namespace {

// Checking for cancellation reads a clock, so it is done once in this much work, counted in
// elements touched: after every large kernel, and every few dozen small ones.
constexpr int64_t kWorkBetweenChecks = 16384;
constexpr int64_t kWorkOfInstruction = 256;

// Kernels lie all over the heap, and in a long step they leave the cache before their next run.
constexpr int kLookahead = 8;

void Prefetch(const Kernel* kernel) {
  if (!kernel) return;
  __builtin_prefetch(kernel);
  __builtin_prefetch(reinterpret_cast<const char*>(kernel) + kBufferAlignment);
}

// One step's slots, flags and memory. It is clean between steps.
class Machine {
 public:
  Machine(const Program& program, LinearCode& code, ThreadPool& pool,
          std::atomic<int64_t>* arena_bytes)
      : program_(program),
        code_(code),
        arena_(arena_bytes),
        slots_(code.slot_types.size()),
        flags_(code.flags) {
    environment_.pool = &pool;
    environment_.allocator = &arena_;
    flags_[LinearCode::kAlways] = true;
    operands_.reserve(code.operands.size());
    for (const LinearCode::Operand operand : code.operands) {
      // Constants never expire, so no kernel writes to one.
      operands_.push_back(operand.slot < 0 ? &code.constants[~operand.slot]
                                           : &slots_[operand.slot]);
    }
  }

  Status Run(const Step& step) {
    const Arena::Lease lease(arena_);
    step_ = &step;
    environment_.cancellation = &step.cancellation;
    environment_.functions = &step.functions;
    work_ = 0;
    const Status status = CatchOutOfMemory([&] { return RunBlock(code_.blocks[Program::kRoot]); });
    if (!status.ok()) {
      for (Tensor& slot : slots_) slot.Reset();
    }
    if (step.recorder) step.recorder->AddPeakBytes(arena_.peak_bytes());
    return status;
  }

 private:
  Status RunBlock(const LinearCode::Block& block);
  Status RunLoop(const LinearCode::Block& block);
  Status RunOther(const Instruction& instruction);
  Status RunMerge(const Instruction& instruction);
  [[gnu::noinline]] Status RunTraced(const Instruction& instruction, KernelContext& context);

  Status CountWork(int64_t work) {
    if ((work_ += work) < kWorkBetweenChecks) return OkStatus();
    work_ = 0;
    return step_->cancellation.Check();
  }
  void Pass(const Instruction& instruction, int index, Tensor& to) {
    Tensor& from = *operands_[instruction.operands.begin + index];
    if (index < 64 && instruction.expiring >> index & 1) {
      to = std::move(from);
    } else {
      to = from;
    }
  }
  const Operation& OperationOf(const Instruction& instruction) const {
    return program_.operations[instruction.operation];
  }
  Status Blame(const Status& status, const Instruction& instruction) const {
    return program_.Blame(status, OperationOf(instruction));
  }

  const Program& program_;
  const LinearCode& code_;
  Arena arena_;
  std::vector<Tensor> slots_;
  std::vector<uint8_t> flags_;
  std::vector<Tensor*> operands_;
  StepEnvironment environment_;
  const Step* step_ = nullptr;
  int64_t work_ = 0;
};

Status Machine::RunBlock(const LinearCode::Block& block) {
  Tensor* const slots = slots_.data();
  uint8_t* const flags = flags_.data();
  const int32_t* const releases = code_.releases.data();
  TraceRecorder* const recorder = step_->recorder;
  const Instruction* const end = block.instructions.data() + block.instructions.size();
  for (const Instruction& instruction : block.instructions) {
    if (instruction.opcode == Instruction::kAnd) {
      flags[instruction.flag] = flags[instruction.guard] & flags[instruction.index];
      continue;
    }
    if (end - &instruction > kLookahead) Prefetch((&instruction)[kLookahead].kernel);
    if (instruction.opcode != Instruction::kKernel) {
      GN_RETURN_IF_ERROR(RunOther(instruction));
    } else if (flags[instruction.guard]) {
      const absl::Span<Tensor> outputs(slots + instruction.outputs.begin, instruction.outputs.size);
      KernelContext context(*instruction.node, environment_,
                            {operands_.data() + instruction.operands.begin,
                             static_cast<size_t>(instruction.operands.size)},
                            instruction.expiring, outputs);
      context.OverrideOutputTypes(code_.slot_types.data() + instruction.outputs.begin);
      const Status status =
          recorder ? RunTraced(instruction, context) : RunKernel(*instruction.kernel, context);
      if (!status.ok()) [[unlikely]] {
        return Blame(status, instruction);
      }
      const int64_t read = context.num_inputs() ? context.input(0).size() : 0;
      const int64_t written = outputs.empty() ? 0 : outputs[0].size();
      GN_RETURN_IF_ERROR(CountWork(kWorkOfInstruction + read + written));
    }
    for (int i = 0; i < instruction.releases.size; ++i) {
      Tensor& slot = slots[releases[instruction.releases.begin + i]];
      if (slot.valid()) slot.Reset();
    }
  }
  if (recorder) {
    for (const auto& [operation, flag] : block.passers) {
      if (flags[flag]) recorder->AddRun(operation);
    }
  }
  return OkStatus();
}

Status Machine::RunLoop(const LinearCode::Block& block) {
  LoopCache cache;
  for (const int flag : block.carried) flags_[flag] = false;
  for (const int flag : block.exited) flags_[flag] = false;
  // The first iteration runs even where all that entered is dead, which leaves its flags right.
  GN_RETURN_IF_ERROR(RunBlock(block));
  for (const int flag : block.entered) flags_[flag] = false;
  while (std::any_of(block.carried.begin(), block.carried.end(),
                     [&](int flag) { return flags_[flag]; })) {
    GN_RETURN_IF_ERROR(CountWork(kWorkOfInstruction));
    GN_RETURN_IF_ERROR(RunBlock(block));
  }
  return OkStatus();
}

Status Machine::RunOther(const Instruction& instruction) {
  const bool live = flags_[instruction.guard];
  switch (instruction.opcode) {
    case Instruction::kFeed:
      slots_[instruction.outputs.begin] = step_->feeds[instruction.index];
      if (step_->recorder) {
        step_->recorder->SetPassed(instruction.operation, 0, step_->feeds[instruction.index]);
      }
      break;
    case Instruction::kFetch:
      if (live) Pass(instruction, 0, step_->fetches[instruction.index]);
      break;
    case Instruction::kRead: {
      if (!live) break;
      const DType dtype = program_.output(OperationOf(instruction).inputs[instruction.index]).dtype;
      StatusOr<Tensor> value = ReadReference(*operands_[instruction.operands.begin], dtype);
      if (!value.ok()) return Blame(value.status(), instruction);
      if (step_->recorder) {
        step_->recorder->SetPassed(instruction.operation, instruction.index, *value);
      }
      slots_[instruction.outputs.begin] = *std::move(value);
      break;
    }
    case Instruction::kDecide: {
      for (int i = 0; i < instruction.index; ++i) flags_[instruction.flag + i] = false;
      if (!live) break;
      const StatusOr<int> branch =
          ChooseBranch(OperationOf(instruction).selector, *operands_[instruction.operands.begin],
                       instruction.index);
      if (!branch.ok()) return Blame(branch.status(), instruction);
      flags_[instruction.flag + *branch] = true;
      break;
    }
    case Instruction::kMerge:
      return RunMerge(instruction);
    case Instruction::kCarry:
      flags_[instruction.flag] = live;
      if (live) Pass(instruction, 0, slots_[instruction.index]);
      break;
    case Instruction::kExit:
      if (live && !std::exchange(flags_[instruction.flag], true)) {
        Pass(instruction, 0, slots_[instruction.index]);
      }
      break;
    case Instruction::kLoop:
      return RunLoop(code_.blocks[instruction.index]);
    case Instruction::kKernel:
    case Instruction::kAnd:
      break;
  }
  return OkStatus();
}

Status Machine::RunMerge(const Instruction& instruction) {
  const LinearCode::Operand* operands = &code_.operands[instruction.operands.begin];
  int input = 0;
  while (input < instruction.operands.size && !flags_[operands[input].guard]) ++input;
  flags_[instruction.flag] = input < instruction.operands.size;
  if (!flags_[instruction.flag]) return OkStatus();

  Tensor* const outputs = &slots_[instruction.outputs.begin];
  Pass(instruction, input, outputs[0]);
  if (const Operation& merge = OperationOf(instruction);
      !merge.reads.empty() && merge.Reads(input)) {
    StatusOr<Tensor> value = ReadReference(outputs[0], merge.outputs[0].dtype);
    if (!value.ok()) return Blame(value.status(), instruction);
    outputs[0] = *std::move(value);
  }
  if (step_->recorder) step_->recorder->SetPassed(instruction.operation, 0, outputs[0]);
  if (instruction.outputs.size == 1) return OkStatus();
  GN_RETURN_IF_ERROR(outputs[1].Reallocate(DType::kInt32, {}, arena_));
  *outputs[1].mutable_data<int32_t>() = input;
  return OkStatus();
}

Status Machine::RunTraced(const Instruction& instruction, KernelContext& context) {
  TraceRecorder::Sample sample = TraceRecorder::Measure(OperationOf(instruction), context, arena_);
  GN_RETURN_IF_ERROR(sample.status);
  step_->recorder->AddSample(instruction.operation, std::move(sample), 0);
  return OkStatus();
}

class LinearExecutor final : public Executor {
 public:
  LinearExecutor(const Program& program, LinearCode code, ThreadPool& pool)
      : program_(program), code_(std::make_unique<LinearCode>(std::move(code))), pool_(pool) {}

  Status Run(const Step& step) const override {
    std::unique_ptr<Machine> machine = machines_.Take();
    if (!machine) machine = std::make_unique<Machine>(program_, *code_, pool_, arena_counter());
    const Status status = machine->Run(step);
    machines_.Return(std::move(machine));
    return status;
  }

 private:
  const Program& program_;
  const std::unique_ptr<LinearCode> code_;
  ThreadPool& pool_;
  mutable Recycler<Machine> machines_;
};

}  // namespace

StatusOr<std::unique_ptr<Executor>> MakeLinearExecutor(const Program& program, ThreadPool& pool) {
  GN_ASSIGN_OR_RETURN(LinearCode code, CompileLinear(program));
  return std::make_unique<LinearExecutor>(program, std::move(code), pool);
}

}  // namespace grapnel
