"""Runs a SavedModel through TensorFlow's C API, the loader that TF Serving uses, and prints the probabilities.

Arguments: libtensorflow, the model's folder, its input and output tensors' names, and image files.
"""

import ctypes
import json
import sys
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

STRING, STRING_BYTES = 7, 24


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


def main(library, folder, input_name, output_name, *images):
    tf = ctypes.CDLL(library)

    def call(name, *arguments, returns=c_void_p):
        function = getattr(tf, f"TF_{name}")
        function.restype = returns
        result = function(*arguments)
        return c_void_p(result) if returns is c_void_p else result

    def check():
        if call("GetCode", status, returns=c_int):
            sys.exit(call("Message", status, returns=c_char_p).decode())

    def tensor_named(name):
        operation, index = name.split(":")
        return byref(Output(call("GraphOperationByName", graph, operation.encode()), int(index)))

    status, graph, tags = call("NewStatus"), call("NewGraph"), (c_char_p * 1)(b"serve")
    options = call("NewSessionOptions")
    session = call("LoadSessionFromSavedModel", options, None, folder.encode(), tags, 1, graph, None, status)
    check()
    batch = call("AllocateTensor", STRING, (c_int64 * 1)(len(images)), 1, c_size_t(STRING_BYTES * len(images)))
    for number, image in enumerate(images):
        data, cell = Path(image).read_bytes(), c_void_p(call("TensorData", batch).value + STRING_BYTES * number)
        call("StringInit", cell)
        call("StringCopy", cell, data, c_size_t(len(data)))
    answer = c_void_p()
    feed, fetch = (tensor_named(input_name), byref(batch), 1), (tensor_named(output_name), byref(answer), 1)
    call("SessionRun", session, None, *feed, *fetch, None, 0, None, status)
    check()
    count = call("TensorElementCount", answer, returns=c_int64)
    json.dump(call("TensorData", answer, returns=POINTER(c_float))[:count], sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
