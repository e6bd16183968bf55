namespace grapnel {

class KernelRegistry;

void RegisterAttentionKernels(KernelRegistry& kernels);
void RegisterBatchNormKernels(KernelRegistry& kernels);
void RegisterConvKernels(KernelRegistry& kernels);
void RegisterCtcKernels(KernelRegistry& kernels);
void RegisterDilationKernels(KernelRegistry& kernels);
void RegisterFractionalGradientKernels(KernelRegistry& kernels);
void RegisterGeneralConvKernels(KernelRegistry& kernels);
void RegisterLossKernels(KernelRegistry& kernels);
void RegisterOptimizerKernels(KernelRegistry& kernels);
void RegisterNarrowDenseKernels(KernelRegistry& kernels);
void RegisterPaddedConvKernels(KernelRegistry& kernels);
void RegisterPatchKernels(KernelRegistry& kernels);
void RegisterPerChannelKernels(KernelRegistry& kernels);
void RegisterPoolKernels(KernelRegistry& kernels);
void RegisterRecurrentKernels(KernelRegistry& kernels);
void RegisterSeparableConvKernels(KernelRegistry& kernels);
void RegisterSoftmaxKernels(KernelRegistry& kernels);

void RegisterNnFamily(KernelRegistry& kernels) {
  RegisterAttentionKernels(kernels);
  RegisterBatchNormKernels(kernels);
  RegisterConvKernels(kernels);
  RegisterCtcKernels(kernels);
  RegisterDilationKernels(kernels);
  RegisterFractionalGradientKernels(kernels);
  RegisterGeneralConvKernels(kernels);
  RegisterLossKernels(kernels);
  RegisterOptimizerKernels(kernels);
  RegisterNarrowDenseKernels(kernels);
  RegisterPaddedConvKernels(kernels);
  RegisterPatchKernels(kernels);
  RegisterPerChannelKernels(kernels);
  RegisterPoolKernels(kernels);
  RegisterRecurrentKernels(kernels);
  RegisterSeparableConvKernels(kernels);
  RegisterSoftmaxKernels(kernels);
}

}  // namespace grapnel
