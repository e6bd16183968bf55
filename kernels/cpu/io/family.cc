namespace grapnel {

class KernelRegistry;

void RegisterDatasetBatchKernels(KernelRegistry& kernels);
void RegisterDatasetFunctionKernels(KernelRegistry& kernels);
void RegisterDatasetStageKernels(KernelRegistry& kernels);
void RegisterFileKernels(KernelRegistry& kernels);
void RegisterIteratorKernels(KernelRegistry& kernels);
void RegisterSummaryKernels(KernelRegistry& kernels);

void RegisterIoFamily(KernelRegistry& kernels) {
  RegisterDatasetBatchKernels(kernels);
  RegisterDatasetFunctionKernels(kernels);
  RegisterDatasetStageKernels(kernels);
  RegisterFileKernels(kernels);
  RegisterIteratorKernels(kernels);
  RegisterSummaryKernels(kernels);
}

}  // namespace grapnel
