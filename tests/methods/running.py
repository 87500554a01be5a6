from ida.models.inference import encodings, outputs_from_encodings


def outputs(network, inputs, pixels=None):
    return outputs_from_encodings(network, encodings(network, inputs, pixels))
