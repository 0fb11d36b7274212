_target_: visenc.encoders.NatureCNN
