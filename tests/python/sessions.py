"""A session of muster.v1.ExecutorService, over a generated client."""


class Session:
    def __init__(self, pb, channel, **terms):
        self.pb, self.stub = pb.service, pb.service_grpc.ExecutorServiceStub(channel)
        self.opened = self.stub.OpenSession(self.pb.OpenSessionRequest(**terms))
        self.id = self.opened.session

    def rpc(self, method, **fields):
        request = getattr(self.pb, f"{method}Request", self.pb.SessionRequest)
        return getattr(self.stub, method)(request(session=self.id, **fields), timeout=120)

    def value(self, value, **fields):
        return self.rpc("CreateValue", value=value, **fields).ref

    def pair(self, a, b):
        return self.rpc("CreateTuple", element=[{"name": "a", "ref": a}, {"name": "b", "ref": b}]).ref

    def compute(self, ref):
        return self.rpc("Compute", ref=ref).value

    def call(self, computation, argument=None):
        function = self.value({"computation": computation})
        return self.compute(self.rpc("CreateCall", function=function, argument=argument and self.value(argument)).ref)
