from toolkit import exempt

exempt(
    "TensorDataset TensorSliceDataset RangeDataset ZipDataset ConcatenateDataset RepeatDataset SkipDataset TakeDataset "
    "ShardDataset CacheDatasetV2 ShuffleDatasetV3 PrefetchDataset OptionsDataset RewriteDataset BatchDatasetV2 "
    "AssertCardinalityDataset ParallelBatchDataset PaddedBatchDatasetV2 UnbatchDataset WindowDataset MapDataset "
    "ParallelMapDatasetV2 FilterDataset TakeWhileDataset FlatMapDataset InterleaveDataset ParallelInterleaveDatasetV4 "
    "ScanDataset ReduceDataset DatasetToSingleElement DatasetCardinality DummyMemoryCache DummySeedGenerator "
    "AnonymousIteratorV3 MakeIterator IteratorGetNext IteratorGetNextAsOptional",
    "tests/e2e/datasets_test.py compares whole pipelines with TensorFlow's",
)
exempt(
    "BatchDataset ShuffleDataset ParallelMapDataset AnonymousIterator IteratorGetNextSync",
    "tf.data writes a later version in a function; it shares that one's kernel",
)
