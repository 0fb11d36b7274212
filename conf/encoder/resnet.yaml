_target_: visenc.encoders.ResNet
