namespace grapnel {

class OpRegistry;

void RegisterDatasetOps(OpRegistry& ops);
void RegisterFileOps(OpRegistry& ops);
void RegisterInputPipelineOps(OpRegistry& ops);
void RegisterSummaryOps(OpRegistry& ops);

void RegisterIoFamily(OpRegistry& ops) {
  RegisterDatasetOps(ops);
  RegisterFileOps(ops);
  RegisterInputPipelineOps(ops);
  RegisterSummaryOps(ops);
}

}  // namespace grapnel
