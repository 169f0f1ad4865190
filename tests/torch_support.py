"""Writes files as `torch.save` does, without torch."""

import pickle
import zipfile

import numpy as np

STORAGE_TYPES = {np.float32: "FloatStorage", np.float16: "HalfStorage", np.uint16: "BFloat16Storage"}
EMPTY_ORDERED_DICT = b"ccollections\nOrderedDict\n)R"


def pickle_values(*values):
    return b"".join(pickle.dumps(value, 2)[2:-1] for value in values)


def write_state_dict(path, arrays, compression=zipfile.ZIP_STORED):
    """Write `arrays` to `path`. uint16 represents bfloat16, and a Fortran-ordered array becomes a transposed view."""
    items = b""
    with zipfile.ZipFile(path, "w", compression) as archive:
        for key, (name, array) in enumerate(arrays.items()):
            archive.writestr(f"archive/data/{key}", array.tobytes("A"))
            storage_type = f"ctorch\n{STORAGE_TYPES[array.dtype.type]}\n".encode()
            storage = b"(%b%b%btQ" % (
                pickle_values("storage"),
                storage_type,
                pickle_values(str(key), "cpu", array.size),
            )
            layout = pickle_values(0, array.shape, tuple(stride // array.itemsize for stride in array.strides), False)
            tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(%b%b%btR" % (storage, layout, EMPTY_ORDERED_DICT)
            items += pickle_values(name) + tensor
        metadata = pickle_values({"_metadata": {"": {"version": 1}}})
        archive.writestr("archive/data.pkl", b"\x80\x02%b(%bu%bb." % (EMPTY_ORDERED_DICT, items, metadata))
