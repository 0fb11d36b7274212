_target_: visenc.encoders.Simple
