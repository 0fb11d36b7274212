_target_: visenc.encoders.Match3
