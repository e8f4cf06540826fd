"""TensorFlow's messages, built from a table into a descriptor pool of our own.

They are wire- and text-compatible with TensorFlow's. Fields that only steer TensorFlow's own
runtime (GPU options, most of object graphs) are left out: the binary form keeps them as unknown
fields.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Set
from typing import Any, TypeAlias

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory

Message: TypeAlias = Any

PACKAGE = "tfnative"

# A field is "number name type". `type[]` repeats, `key>value` is a map, `type|group` is a member
# of a oneof, and `type=value` has a default, as in proto2. A nested message comes after its parent.
MESSAGES = {
    # Tensors
    "TensorShapeProto": "2 dim TensorShapeProto.Dim[], 3 unknown_rank bool",
    "TensorShapeProto.Dim": "1 size int64, 2 name string",
    "TensorProto": """1 dtype DataType, 2 tensor_shape TensorShapeProto, 3 version_number int32,
        4 tensor_content bytes, 13 half_val int32[], 5 float_val float[], 6 double_val double[],
        7 int_val int32[], 8 string_val bytes[], 9 scomplex_val float[], 10 int64_val int64[],
        11 bool_val bool[], 12 dcomplex_val double[], 14 resource_handle_val ResourceHandleProto[],
        15 variant_val VariantTensorDataProto[], 16 uint32_val uint32[], 17 uint64_val uint64[],
        18 float8_val bytes""",
    "ResourceHandleProto": """1 device string, 2 container string, 3 name string,
        4 hash_code uint64, 5 maybe_type_name string,
        6 dtypes_and_shapes ResourceHandleProto.DtypeAndShape[]""",
    "ResourceHandleProto.DtypeAndShape": "1 dtype DataType, 2 shape TensorShapeProto",
    "VariantTensorDataProto": "1 type_name string, 2 metadata bytes, 3 tensors TensorProto[]",
    # Graphs
    "GraphDef": """1 node NodeDef[], 4 versions VersionDef, 3 version int32,
        2 library FunctionDefLibrary""",
    "VersionDef": "1 producer int32, 2 min_consumer int32, 3 bad_consumers int32[]",
    "NodeDef": """1 name string, 2 op string, 3 input string[], 4 device string,
        5 attr string>AttrValue, 6 experimental_debug_info NodeDef.ExperimentalDebugInfo,
        7 experimental_type FullTypeDef""",
    "NodeDef.ExperimentalDebugInfo": """1 original_node_names string[],
        2 original_func_names string[]""",
    "FullTypeDef": "1 type_id FullTypeId, 2 args FullTypeDef[], 3 s string|attr, 4 i int64|attr",
    "AttrValue": """2 s bytes|value, 3 i int64|value, 4 f float|value, 5 b bool|value,
        6 type DataType|value, 7 shape TensorShapeProto|value, 8 tensor TensorProto|value,
        1 list AttrValue.ListValue|value, 10 func NameAttrList|value, 9 placeholder string|value""",
    "AttrValue.ListValue": """2 s bytes[], 3 i int64[], 4 f float[], 5 b bool[], 6 type DataType[],
        7 shape TensorShapeProto[], 8 tensor TensorProto[], 9 func NameAttrList[]""",
    "NameAttrList": "1 name string, 2 attr string>AttrValue",
    # Functions and op signatures
    "FunctionDefLibrary": """1 function FunctionDef[], 2 gradient GradientDef[],
        3 registered_gradients RegisteredGradient[]""",
    "FunctionDef": """1 signature OpDef, 5 attr string>AttrValue,
        7 arg_attr uint32>FunctionDef.ArgAttrs, 8 resource_arg_unique_id uint32>uint32,
        3 node_def NodeDef[], 4 ret string>string, 6 control_ret string>string""",
    "FunctionDef.ArgAttrs": "1 attr string>AttrValue",
    "GradientDef": "1 function_name string, 2 gradient_func string",
    "RegisteredGradient": "1 gradient_func string, 2 registered_op_type string",
    "OpList": "1 op OpDef[]",
    "OpDef": """1 name string, 2 input_arg OpDef.ArgDef[], 3 output_arg OpDef.ArgDef[],
        20 control_output string[], 4 attr OpDef.AttrDef[], 8 deprecation OpDeprecation,
        5 summary string, 6 description string, 18 is_commutative bool, 16 is_aggregate bool,
        17 is_stateful bool, 19 allows_uninitialized_input bool,
        21 is_distributed_communication bool""",
    "OpDef.ArgDef": """1 name string, 2 description string, 3 type DataType, 4 type_attr string,
        5 number_attr string, 6 type_list_attr string,
        7 handle_data ResourceHandleProto.DtypeAndShape[], 16 is_ref bool,
        17 experimental_full_type FullTypeDef""",
    "OpDef.AttrDef": """1 name string, 2 type string, 3 default_value AttrValue,
        4 description string, 5 has_minimum bool, 6 minimum int64, 7 allowed_values AttrValue""",
    "OpDeprecation": "1 version int32, 2 explanation string",
    # MetaGraphs and SavedModels
    "SavedModel": "1 saved_model_schema_version int64, 2 meta_graphs MetaGraphDef[]",
    "MetaGraphDef": """1 meta_info_def MetaGraphDef.MetaInfoDef, 2 graph_def GraphDef,
        3 saver_def SaverDef, 4 collection_def string>CollectionDef,
        5 signature_def string>SignatureDef, 6 asset_file_def AssetFileDef[]""",
    "MetaGraphDef.MetaInfoDef": """1 meta_graph_version string, 2 stripped_op_list OpList,
        3 any_info google.protobuf.Any, 4 tags string[], 5 tensorflow_version string,
        6 tensorflow_git_version string, 7 stripped_default_attrs bool,
        8 function_aliases string>string""",
    "CollectionDef": """1 node_list CollectionDef.NodeList|kind,
        2 bytes_list CollectionDef.BytesList|kind, 3 int64_list CollectionDef.Int64List|kind,
        4 float_list CollectionDef.FloatList|kind, 5 any_list CollectionDef.AnyList|kind""",
    "CollectionDef.NodeList": "1 value string[]",
    "CollectionDef.BytesList": "1 value bytes[]",
    "CollectionDef.Int64List": "1 value int64[]",
    "CollectionDef.FloatList": "1 value float[]",
    "CollectionDef.AnyList": "1 value google.protobuf.Any[]",
    "SignatureDef": """1 inputs string>TensorInfo, 2 outputs string>TensorInfo,
        3 method_name string, 4 defaults string>TensorProto""",
    "TensorInfo": """1 name string|encoding, 4 coo_sparse TensorInfo.CooSparse|encoding,
        5 composite_tensor TensorInfo.CompositeTensor|encoding, 2 dtype DataType,
        3 tensor_shape TensorShapeProto""",
    "TensorInfo.CooSparse": """1 values_tensor_name string, 2 indices_tensor_name string,
        3 dense_shape_tensor_name string""",
    "TensorInfo.CompositeTensor": "2 components TensorInfo[]",
    "AssetFileDef": "1 tensor_info TensorInfo, 2 filename string",
    "SaverDef": """1 filename_tensor_name string, 2 save_tensor_name string,
        3 restore_op_name string, 4 max_to_keep int32, 5 sharded bool,
        6 keep_checkpoint_every_n_hours float, 7 version SaverDef.CheckpointFormatVersion""",
    "VariableDef": """1 variable_name string, 6 initial_value_name string,
        2 initializer_name string, 3 snapshot_name string, 4 save_slice_info_def SaveSliceInfoDef,
        5 is_resource bool, 7 trainable bool, 8 synchronization VariableSynchronization,
        9 aggregation VariableAggregation""",
    "SaveSliceInfoDef": """1 full_name string, 2 full_shape int64[], 3 var_offset int64[],
        4 var_shape int64[]""",
    "FingerprintDef": """1 saved_model_checksum uint64, 2 graph_def_program_hash uint64,
        3 signature_def_hash uint64, 4 saved_object_graph_hash uint64, 5 checkpoint_hash uint64,
        6 version VersionDef, 7 uuid string""",
    "SavedObjectGraph": "1 nodes SavedObject[], 2 concrete_functions string>SavedConcreteFunction",
    "SavedObject": """1 children TrackableObjectGraph.TrackableObject.ObjectReference[],
        6 function SavedFunction|kind, 7 variable SavedVariable|kind, 9 constant SavedConstant|kind,
        8 bare_concrete_function SavedBareConcreteFunction|kind,
        12 captured_tensor CapturedTensor|kind""",
    "SavedFunction": "1 concrete_functions string[], 2 function_spec FunctionSpec",
    "SavedBareConcreteFunction": "1 concrete_function_name string, 4 function_spec FunctionSpec",
    "FunctionSpec": "1 fullargspec StructuredValue, 2 is_method bool",
    "SavedConcreteFunction": """2 bound_inputs int32[],
        3 canonicalized_input_signature StructuredValue, 4 output_signature StructuredValue""",
    "SavedVariable": "3 trainable bool",
    "SavedConstant": "1 operation string",
    "CapturedTensor": "1 name string, 2 concrete_function string",
    "StructuredValue": """11 float64_value double|kind, 12 int64_value sint64|kind,
        13 string_value string|kind, 14 bool_value bool|kind, 32 tensor_dtype_value DataType|kind,
        33 tensor_spec_value TensorSpecProto|kind, 34 type_spec_value TypeSpecProto|kind,
        51 list_value ListValue|kind, 52 tuple_value TupleValue|kind, 53 dict_value DictValue|kind,
        54 named_tuple_value NamedTupleValue|kind""",
    "DictValue": "1 fields string>StructuredValue",
    "NamedTupleValue": "2 values PairValue[]",
    "PairValue": "1 key string, 2 value StructuredValue",
    "TensorSpecProto": "1 name string, 2 shape TensorShapeProto, 3 dtype DataType",
    "ListValue": "1 values StructuredValue[]",
    "TupleValue": "1 values StructuredValue[]",
    "TypeSpecProto": "1 type_spec_class int32, 2 type_state StructuredValue",
    # Checkpoints
    "TrackableObjectGraph": "1 nodes TrackableObjectGraph.TrackableObject[]",
    "TrackableObjectGraph.TrackableObject": """
        2 attributes TrackableObjectGraph.TrackableObject.SerializedTensor[]""",
    "TrackableObjectGraph.TrackableObject.ObjectReference": "1 node_id int32, 2 local_name string",
    "TrackableObjectGraph.TrackableObject.SerializedTensor": """1 name string,
        3 checkpoint_key string""",
    "BundleHeaderProto": """1 num_shards int32, 2 endianness BundleHeaderProto.Endianness,
        3 version VersionDef""",
    "BundleEntryProto": """1 dtype DataType, 2 shape TensorShapeProto, 3 shard_id int32,
        4 offset int64, 5 size int64, 6 crc32c fixed32, 7 slices TensorSliceProto[]""",
    "TensorSliceProto": "1 extent TensorSliceProto.Extent[]",
    "TensorSliceProto.Extent": "1 start int64, 2 length int64|has_length_hack",
    "CheckpointState": """1 model_checkpoint_path string, 2 all_model_checkpoint_paths string[],
        3 all_model_checkpoint_timestamps double[], 4 last_preserved_timestamp double""",
    "SavedTensorSlices": "1 meta SavedTensorSliceMeta, 2 data SavedSlice",
    "SavedTensorSliceMeta": "1 tensor SavedSliceMeta[], 2 versions VersionDef",
    "SavedSliceMeta": """1 name string, 2 shape TensorShapeProto, 3 type DataType,
        4 slice TensorSliceProto[]""",
    "SavedSlice": "1 name string, 2 slice TensorSliceProto, 3 data TensorProto",
    # Records
    "Example": "1 features Features",
    "Features": "1 feature string>Feature",
    "Feature": """1 bytes_list BytesList|kind, 2 float_list FloatList|kind,
        3 int64_list Int64List|kind""",
    "BytesList": "1 value bytes[]",
    "FloatList": "1 value float[]",
    "Int64List": "1 value int64[]",
    # Sessions
    "ConfigProto": """1 device_count string>int32, 2 intra_op_parallelism_threads int32,
        5 inter_op_parallelism_threads int32, 9 use_per_session_threads bool,
        3 placement_period int32, 4 device_filters string[], 7 allow_soft_placement bool,
        8 log_device_placement bool, 11 operation_timeout_in_ms int64,
        15 isolate_session_state bool""",
    "RunOptions": """1 trace_level RunOptions.TraceLevel, 2 timeout_in_ms int64,
        3 inter_op_thread_pool int32, 5 output_partition_graphs bool,
        7 report_tensor_allocations_upon_oom bool""",
    "RunMetadata": "1 step_stats StepStats, 3 partition_graphs GraphDef[]",
    "StepStats": "1 dev_stats DeviceStepStats[]",
    "DeviceStepStats": """1 device string, 2 node_stats NodeExecStats[],
        3 thread_names uint32>string""",
    "NodeExecStats": """1 node_name string, 2 all_start_micros int64, 3 op_start_rel_micros int64,
        4 op_end_rel_micros int64, 5 all_end_rel_micros int64, 8 timeline_label string,
        9 scheduled_micros int64, 10 thread_id uint32, 13 all_start_nanos int64,
        14 op_start_rel_nanos int64, 15 op_end_rel_nanos int64, 16 all_end_rel_nanos int64,
        17 scheduled_nanos int64""",
    # tfcompile's tf2xla.Config
    "tf2xla": "",  # stands for the package
    "tf2xla.Config": "1 feed tf2xla.Feed[], 2 fetch tf2xla.Fetch[], 3 variable tf2xla.Variable[]",
    "tf2xla.TensorId": "1 node_name string, 2 output_index int64",
    "tf2xla.Feed": "1 id tf2xla.TensorId, 2 shape TensorShapeProto, 3 name string, 4 type DataType",
    "tf2xla.Fetch": """1 id tf2xla.TensorId, 2 name string, 3 shape TensorShapeProto,
        4 type DataType""",
    "tf2xla.Variable": """1 node_name string, 2 name string, 3 shape TensorShapeProto,
        4 type DataType, 5 readonly bool""",
    # Stands in for a type that a text names in an `Any` field and that is not in this table
    "Unknown": "",
}

# TensorFlow's fields that the table leaves out, in the messages that are read as text.
UNUSED_FIELDS = {
    "GraphDef": ("debug_info",),
    "MetaGraphDef": ("object_graph_def",),
    "TensorInfo.CompositeTensor": ("type_spec",),
}

_DATA_TYPES = """FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32
    BFLOAT16 QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2
    FLOAT8_E4M3FN FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2
    FLOAT4_E2M1FN"""

# An enum is the prefix of its values, then their names. They count up from 0, or from a `=number`.
ENUMS = {
    "DataType": (
        "DT_",
        f"INVALID {_DATA_TYPES} FLOAT_REF=101 "
        + " ".join(f"{name}_REF" for name in _DATA_TYPES.split()[1:]),
    ),
    "FullTypeId": (
        "TFT_",
        """UNSET VAR ANY PRODUCT NAMED FOR_EACH=20 CALLABLE=100 BOOL=200 UINT8 UINT16 UINT32 UINT64
        INT8 INT16 INT32 INT64 HALF FLOAT DOUBLE COMPLEX64 COMPLEX128 STRING BFLOAT16 TENSOR=1000
        ARRAY OPTIONAL LITERAL ENCODED SHAPE_TENSOR DATASET=10102 RAGGED ITERATOR MUTEX_LOCK=10202
        LEGACY_VARIANT""",
    ),
    "VariableSynchronization": ("VARIABLE_SYNCHRONIZATION_", "AUTO NONE ON_WRITE ON_READ"),
    "VariableAggregation": ("VARIABLE_AGGREGATION_", "NONE SUM MEAN ONLY_FIRST_REPLICA"),
    "SaverDef.CheckpointFormatVersion": ("", "LEGACY V1 V2"),
    "BundleHeaderProto.Endianness": ("", "LITTLE BIG"),
    "RunOptions.TraceLevel": ("", "NO_TRACE SOFTWARE_TRACE HARDWARE_TRACE FULL_TRACE"),
}

_Field = descriptor_pb2.FieldDescriptorProto
_FIELD = re.compile(r"(\d+) (\w+) (?:(\w+)>)?([\w.]+)(\[\])?(?:\|(\w+))?(?:=([^,]+))?")


def _add_field(message: Message, number: int, name: str, kind: str, enums: Set[str]) -> Message:
    field = message.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
    if kind.islower():
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    else:
        field.type = _Field.TYPE_ENUM if kind in enums else _Field.TYPE_MESSAGE
        field.type_name = f".{kind}" if kind.startswith("google.") else f".{PACKAGE}.{kind}"
    return field


def _add_fields(message: Message, path: str, fields: str, enums: Set[str]) -> None:
    for number, name, key, kind, repeated, group, default in _FIELD.findall(fields):
        if key:
            entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
            entry.options.map_entry = True
            _add_field(entry, 1, "key", key, enums)
            _add_field(entry, 2, "value", kind, enums)
            kind = f"{path}.{entry.name}"
        field = _add_field(message, int(number), name, kind, enums)
        if key or repeated:
            field.label = _Field.LABEL_REPEATED
        if default:
            field.default_value = default
        if group:  # no message has more than one oneof
            if not message.oneof_decl:
                message.oneof_decl.add(name=group)
            field.oneof_index = 0


def _add_values(enum: Message, prefix: str, values: str) -> None:
    number = -1
    for value in values.split():
        name, _, given = value.partition("=")
        number = int(given) if given else number + 1
        enum.value.add(name=prefix + name, number=number)


def define(
    file_name: str, messages: Mapping[str, str], enums: Mapping[str, tuple[str, str]]
) -> None:
    """Add tables like `MESSAGES` and `ENUMS` to the pool. They may use what is in it already."""
    file = descriptor_pb2.FileDescriptorProto(name=file_name, package=PACKAGE, dependency=_FILES)
    file.syntax = "proto2" if any("=" in fields for fields in messages.values()) else "proto3"
    scopes: dict[str, Message] = {"": file}
    enum_names = {*ENUMS, *enums}
    for path, fields in messages.items():
        parent, _, name = path.rpartition(".")
        scopes[path] = (scopes[parent].nested_type if parent else file.message_type).add(name=name)
        _add_fields(scopes[path], path, fields, enum_names)
    for path, (prefix, values) in enums.items():
        parent, _, name = path.rpartition(".")
        _add_values(scopes[parent].enum_type.add(name=name), prefix, values)
    _POOL.AddSerializedFile(file.SerializeToString())
    _FILES.append(file_name)


_POOL: Any = descriptor_pool.DescriptorPool()
_POOL.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
_FILES = [any_pb2.DESCRIPTOR.name]
define("tfnative.proto", MESSAGES, ENUMS)


def message_class(name: str) -> Any:
    """The class of a message that has been defined."""
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"{PACKAGE}.{name}"))


AssetFileDef = message_class("AssetFileDef")
AttrValue = message_class("AttrValue")
BundleEntryProto = message_class("BundleEntryProto")
BundleHeaderProto = message_class("BundleHeaderProto")
CheckpointState = message_class("CheckpointState")
ConfigProto = message_class("ConfigProto")
Example = message_class("Example")
FunctionDef = message_class("FunctionDef")
FunctionDefLibrary = message_class("FunctionDefLibrary")
GraphDef = message_class("GraphDef")
MetaGraphDef = message_class("MetaGraphDef")
NameAttrList = message_class("NameAttrList")
NodeDef = message_class("NodeDef")
OpDef = message_class("OpDef")
RunMetadata = message_class("RunMetadata")
RunOptions = message_class("RunOptions")
SavedModel = message_class("SavedModel")
SavedTensorSlices = message_class("SavedTensorSlices")
SaverDef = message_class("SaverDef")
TensorInfo = message_class("TensorInfo")
TensorProto = message_class("TensorProto")
TensorShapeProto = message_class("TensorShapeProto")
TensorSliceProto = message_class("TensorSliceProto")
VariableDef = message_class("VariableDef")
