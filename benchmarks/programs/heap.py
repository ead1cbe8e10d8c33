"""Python's objects and NumPy's arrays, half and half. Usage: heap.py MIB"""

import sys

import numpy as np

size = int(sys.argv[1]) << 20
count = size // 2 // 150
objects = {index * 7919: (index, float(index)) for index in range(count)}
total = sum(objects[index * 104729 % count * 7919][0] for index in range(count))

array = np.zeros(size // 2 // 8, dtype=np.int64)
for start in range(0, len(array), 1 << 18):
    places = np.arange(start, start + (1 << 18)) * 1000003 % len(array)
    array[places] += places
print(total, array.sum())
