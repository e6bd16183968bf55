// What a graph is rewritten for: the runtime that will run it, and the devices that it runs on.
#pragma once

#include <memory>
#include <string>
#include <vector>

namespace grapnel {

struct Machine;
struct OpSpec;

// Passes ask a target what it can do, never which one it is.
class Target {
 public:
  enum Kind {
    kPortable,  // A file that stock TensorFlow loads.
    kNative,    // One step in grapnel's own runtime.
  };

  // Devices are named as in "/device:GPU:0". None stands for one CPU.
  Target(Kind kind = kPortable, std::vector<std::string> devices = {});
  // On all of the machine's devices.
  Target(Kind kind, Machine machine);
  // Native, unless grapnel has no kernels for one of the machine's devices.
  static Target ToRunOn(Machine machine);

  Kind kind() const { return kind_; }

  // Which ops are legal.
  bool Allows(const OpSpec& op) const;
  bool has_fused_ops() const { return kind_ == kNative; }
  // Some of those have a kernel on only one kind of device.
  bool has_fused_cpu_ops() const { return has_fused_ops() && !has_gpu(); }
  bool has_fused_gpu_ops() const { return has_fused_ops() && has_gpu(); }

  // What its kernels do well.
  // An epilogue fuses into a matmul that has batch axes, and not only into a plain one.
  bool fuses_batch_matmul() const { return kind_ == kNative; }
  // Any convolution takes explicit padding, of any width.
  bool has_general_padding() const { return kind_ == kNative; }
  bool has_fast_dilation() const { return kind_ == kNative; }
  // TensorFlow's CPU kernels run everything, after its remapper has fused the patterns it knows.
  bool uses_onednn() const;
  // What runs on a GPU may call cuDNN.
  bool uses_cudnn() const { return kind_ == kPortable; }
  bool uses_xla() const { return kind_ == kPortable; }

  // What becomes of the graph.
  // It is stored, so a constant costs its size on disk.
  bool is_stored() const { return kind_ == kPortable; }
  // All fetches run together, and nothing else is fed, fetched or called.
  bool serves_one_step() const { return kind_ == kNative; }
  bool may_be_differentiated() const { return kind_ == kPortable; }
  // TensorFlow's Grappler rewrites it again.
  bool runs_grappler() const { return kind_ == kPortable; }

  // Where it runs.
  const std::vector<std::string>& devices() const { return devices_; }
  bool has_gpu() const;
  // The devices' speeds, or null.
  const Machine* machine() const { return machine_.get(); }

 private:
  Kind kind_;
  std::vector<std::string> devices_;
  std::shared_ptr<const Machine> machine_;
};

}  // namespace grapnel
