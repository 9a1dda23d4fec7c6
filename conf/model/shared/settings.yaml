# Every model has these. A null takes the value from the checkpoint, the model's library or the data.
classes: null # the number of outputs
class_names: null # in the order of the outputs, as [cat,dog] or as a text file with one a line
mean: null # of the normalisation, as one number or one for each channel
std: null
size: null # of the input, as 224 or [height,width]
crop: null # the share of each side that is kept, at the centre, when resizing
crop_mode: null # resizing fits the shorter side (center), both (squash), or the longer, padded in the mean colour (border)
weights_key: null # which state dict to take from a file that holds several; null is state_dict, or the only one
ignore_keys: [] # parts of the file that the model does not use, such as [criterion]
