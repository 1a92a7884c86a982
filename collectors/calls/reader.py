class CallReader:
    def read(self, space, blocked, rank):
        return None
