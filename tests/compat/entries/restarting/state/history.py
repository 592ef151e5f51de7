import collections

Mark = collections.namedtuple("Mark", "step value")


class History:
    def __init__(self, dtype):
        self.dtype, self.marks = dtype, collections.defaultdict(list)
