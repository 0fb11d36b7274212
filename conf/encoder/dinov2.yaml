_target_: visenc.encoders.DINOv2
weights: facebook/dinov2-small  # a Hugging Face repository or a .safetensors file
stages: 12  # cut after this block
frozen: true  # false: fine-tune; N: freeze the first N blocks
size: 84  # frames are resized to this; a multiple of 14
pooling: flatten  # or average, spatial_softmax
