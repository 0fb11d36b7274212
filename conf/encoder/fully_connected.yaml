_target_: visenc.encoders.FullyConnected
